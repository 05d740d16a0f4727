// The Python binding. Its caller has already checked every index and ruled out overflow.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "overlap.h"
#include "rules.h"
#include "solver.h"

namespace nb = nanobind;

namespace snugfit {
namespace {

using Table = nb::ndarray<const std::int64_t, nb::shape<-1, 5>, nb::c_contig, nb::device::cpu>;
using BerthLists = std::vector<std::vector<std::tuple<int, Bytes, Bytes>>>;
using BankList = std::vector<std::pair<Bytes, std::vector<std::pair<Bytes, Bytes>>>>;

std::vector<Use> read_uses(const Table& table) {
  std::vector<Use> uses;
  for (std::size_t i = 0; i < table.shape(0); ++i) {
    uses.push_back({table(i, 0), table(i, 1), table(i, 2), table(i, 3), table(i, 4)});
  }
  return uses;
}

Problem read_problem(const Table& items, const Table& uses, const BerthLists& berths, const BankList& rooms) {
  std::vector<Request> requests;
  for (std::size_t i = 0; i < items.shape(0); ++i) {
    requests.push_back({{items(i, 0), {}, {}}, items(i, 1), items(i, 2), items(i, 3), {}});
    for (const auto& [bank, alignment, phase] : berths.at(items(i, 4))) {
      requests.back().berths.push_back({bank, {alignment, phase}});
    }
  }
  std::vector<Bank> banks;
  for (const auto& [capacity, reserved] : rooms) {
    banks.push_back({capacity == kNone ? kUnlimited : std::min(capacity, kUnlimited), {}});
    for (const auto& [start, stop] : reserved) banks.back().reserved.push_back({start, stop});
  }
  return make_problem(std::move(requests), read_uses(uses), std::move(banks));
}

// If a signal handler or `report` raises, the search stops and the exception is appended to `errors`.
Result solve_for_python(const Table& items, const Table& uses, const BerthLists& berths, const BankList& banks,
                        const Options& options, const nb::callable& report, nb::list& errors) {
  const Poll poll = [&](Bytes height, Bytes bound) {
    nb::gil_scoped_acquire acquire;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      report(height, bound);
      return true;
    } catch (nb::python_error& error) {
      errors.append(error.value());
      return false;
    }
  };
  nb::gil_scoped_release release;
  return solve(read_problem(items, uses, berths, banks), options, poll);
}

}  // namespace
}  // namespace snugfit

NB_MODULE(_native, module) {
  using namespace snugfit;
  nb::set_leak_warnings(false);  // a daemon thread may still hold objects at exit
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("seconds", &Options::seconds)
      .def_rw("effort", &Options::effort)
      .def_rw("threads", &Options::threads)
      .def_rw("minimize", &Options::minimize)
      .def_rw("disabled", &Options::disabled);
  nb::class_<Overload>(module, "Overload")
      .def_ro("time", &Overload::time)
      .def_ro("need", &Overload::need)
      .def_ro("room", &Overload::room)
      .def_ro("banks", &Overload::banks)
      .def_ro("live", &Overload::live);
  nb::class_<Result>(module, "Result")
      .def_ro("found", &Result::found)
      .def_ro("proven", &Result::proven)
      .def_ro("bound", &Result::bound)
      .def_ro("banks", &Result::banks)
      .def_ro("offsets", &Result::offsets)
      .def_ro("tight_banks", &Result::tight_banks)
      .def_ro("overload", &Result::overload)
      .def_ro("misfit", &Result::misfit)
      .def_ro("least", &Result::least)
      .def_ro("nearest", &Result::nearest);
  nb::dict rules;
  rules["section_load"] = +kSectionLoad;
  rules["upper_load"] = +kUpperLoad;
  rules["support"] = +kSupport;
  rules["holes"] = +kHoles;
  rules["symmetry"] = +kSymmetry;
  rules["spanning"] = +kSpanning;
  rules["splitting"] = +kSplitting;
  rules["traffic_bound"] = +kTrafficBound;
  rules["relaxation"] = +kRelaxation;
  rules["heuristics"] = +kHeuristics;
  rules["stacking"] = +kStacking;
  module.attr("RULES") = rules;
  module.def("solve", &solve_for_python);
  module.def("find_overlap", [](const Table& uses) { return find_overlap(read_uses(uses)); });
}
