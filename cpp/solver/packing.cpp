#include "packing.h"

#include <iterator>
#include <numeric>
#include <set>

#include "portfolio.h"
#include "team.h"

namespace snugfit {
namespace {

// Items that meet no others, except for those that lie beneath `base` all the time.
struct Part {
  Arena arena;
  std::vector<int> members;  // their indices in the whole arena
  Bytes base = 0;
};

class Splitter {
 public:
  Splitter(const Arena& whole, Rules rules) : offsets(whole.items.size()), whole_(whole), rules_(rules) {
    std::vector<int> all(whole.items.size());
    std::iota(all.begin(), all.end(), 0);
    std::stable_sort(all.begin(), all.end(),
                     [&](int a, int b) { return whole.items[a].first() < whole.items[b].first(); });
    may_peel_ = rules[kSpanning] && whole.obstacles.empty() && whole.bank.reserved.empty();
    for (const Item& item : whole.items) {
      alignment_ = std::max(alignment_, item.grid.alignment);
      may_peel_ = may_peel_ && item.solid();
    }
    for (const Item& item : whole.items) may_peel_ &= alignment_ % item.grid.alignment == 0;
    split(all, 0, 0);
  }

  std::vector<Part> parts;
  Offsets offsets;  // of the items that are in no part
  Bytes bound = 0;  // the height of those

 private:
  void split(const std::vector<int>& members, Bytes base, int depth) {
    for (std::size_t begin = 0, end = 0; begin < members.size(); begin = end) {
      int last = whole_.items[members[begin]].last();
      for (; end < members.size() && (whole_.items[members[end]].first() < last || !rules_[kSplitting]); ++end) {
        last = std::max(last, whole_.items[members[end]].last());
      }
      peel({members.begin() + begin, members.begin() + end}, last, base, depth);
    }
  }

  // A rectangle that meets all the others can change places with all that lies beneath it.
  void peel(const std::vector<int>& members, int last, Bytes base, int depth) {
    constexpr int kMaxDepth = 16;
    const int first = whole_.items[members[0]].first();
    std::vector<int> rest;
    for (const int index : members) {
      const Item& item = whole_.items[index];
      const bool spanning = item.plain() && item.first() == first && item.last() == last;
      if (may_peel_ && depth < kMaxDepth && spanning && item.size % alignment_ == 0 && item.grid.phase == 0) {
        offsets[index] = base;
        bound = std::max(bound, base += item.size);
      } else {
        rest.push_back(index);
      }
    }
    if (rest.size() < members.size()) return split(rest, base, depth + 1);
    Part part{{whole_.bank, {}, {}, whole_.sections}, members, base};
    std::copy_if(whole_.obstacles.begin(), whole_.obstacles.end(), std::back_inserter(part.arena.obstacles),
                 [&](const Piece& obstacle) { return obstacle.meets({first, last, 0, 0}); });
    for (const int index : members) part.arena.items.push_back(whole_.items[index]);
    part.arena.bank.capacity -= base;
    part.arena.compress();
    parts.push_back(std::move(part));
  }

  const Arena& whole_;
  const Rules rules_;
  bool may_peel_;
  Bytes alignment_ = 1;
};

class Lowering {
 public:
  Lowering(const Splitter& split, const std::vector<Offsets>& plans, const PackOptions& options, Bytes capacity,
           int seat)
      : parts_(split.parts),
        capacity_(capacity),
        enough_(options.enough),
        bound_(std::max(split.bound, options.floor)),
        random_(options.seed * 1000 + seat) {
    portfolios_.reserve(parts_.size());
    for (int part = 0; part < count(parts_); ++part) {
      portfolios_.emplace_back(parts_[part].arena, plans[part], options.rules);
      enter(part);
    }
  }

  // MSVC's std::set may throw when moved, so a growing vector would try to copy this, which cannot compile.
  Lowering(const Lowering&) = delete;
  Lowering(Lowering&&) = default;

  Bytes height() const { return by_height_.empty() ? bound_ : std::max(bound_, by_height_.rbegin()->first); }
  Bytes bound() const { return bound_; }
  bool done() const { return height() <= std::max(bound_, enough_) || bound_ > capacity_; }

  void step(Budget& budget) {
    const int part = by_height_.rbegin()->second;
    by_height_.erase(std::prev(by_height_.end()));
    // A tight target prunes better than a loose one, so some turns aim lower than is needed.
    const Bytes goal = random_.below(4) == 0 && enough_ > bound_ ? bound_ : std::max(bound_, enough_);
    portfolios_[part].step(goal - parts_[part].base, random_, budget);
    enter(part);
  }

  void learn_from(const Lowering& other) {
    by_height_.clear();
    for (int part = 0; part < count(parts_); ++part) {
      portfolios_[part].learn_from(other.portfolios_[part]);
      enter(part);
    }
  }

  void write(Offsets& offsets) const {
    for (int part = 0; part < count(parts_); ++part) {
      for (int i = 0; i < count(parts_[part].members); ++i) {
        offsets[parts_[part].members[i]] = parts_[part].base + portfolios_[part].offsets()[i];
      }
    }
  }

 private:
  void enter(int part) {
    by_height_.emplace(parts_[part].base + portfolios_[part].height(), part);
    bound_ = std::max(bound_, parts_[part].base + portfolios_[part].bound());
  }

  const std::vector<Part>& parts_;
  const Bytes capacity_, enough_;
  Bytes bound_;
  Random random_;
  std::vector<Portfolio> portfolios_;
  std::set<std::pair<Bytes, int>> by_height_;
};

// First fit by size; or in the order of the plan to start from, which for rectangles is no higher than that plan.
Offsets first_plan(const Part& part, const Offsets& start, Budget& budget) {
  Random random(0);
  Order order = Orders(part.arena).make({}, random, budget);
  Budget grace = budget.grace(part.arena.piece_count());
  const Offsets plan = first_fit(part.arena, order, grace);
  if (start.empty()) return plan;
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return start[part.members[a]] < start[part.members[b]]; });
  const Offsets resumed = first_fit(part.arena, order, grace);
  return part.arena.height(resumed) < part.arena.height(plan) ? resumed : plan;
}

}  // namespace

Packed pack(const Arena& arena, const PackOptions& options, Budget& budget) {
  std::optional<Packed> given;
  if (!options.start.empty()) {
    given = Packed{options.start, arena.height(options.start), std::max(arena.bound(), options.floor)};
    if (given->height <= std::max(given->bound, options.enough)) return *given;
  }
  const Splitter split(arena, options.rules);
  budget.spend(1000 * count(split.parts) + 200 * count(arena.items) + 50 * static_cast<Work>(arena.piece_count()));
  std::vector<Offsets> plans;
  for (const Part& part : split.parts) plans.push_back(first_plan(part, options.start, budget));
  std::vector<Lowering> team;
  for (int seat = 0; seat < options.threads && (seat == 0 || !team[0].done()); ++seat) {
    team.emplace_back(split, plans, options, arena.bank.capacity, seat);
  }
  const auto report = [&](const Lowering& search) {
    if (options.report) options.report(std::min(search.height(), given ? given->height : kUnlimited), search.bound());
  };
  report(team[0]);
  run_team(team, budget, report);

  Packed packed{split.offsets, 0, team[0].bound()};
  team[0].write(packed.offsets);
  packed.height = arena.height(packed.offsets);
  if (given && given->height < packed.height) packed.offsets = given->offsets, packed.height = given->height;
  return packed;
}

}  // namespace snugfit
