#include "problem.h"

#include <numeric>
#include <stdexcept>
#include <string>
#include <tuple>

namespace snugfit {
namespace {

void append(const Use& slab, std::vector<Use>& slabs) {
  if (slabs.size() == kMostPieces) {
    throw std::length_error("the buffers' uses make more than " + std::to_string(kMostPieces) + " rectangles");
  }
  slabs.push_back(slab);
}

// Cuts one owner's uses, ordered by `lower`, into slabs of time whose byte ranges are apart.
void append_union(const Use* begin, const Use* end, std::vector<Use>& slabs) {
  if (end - begin == 1) return append(*begin, slabs);
  const std::int64_t owner = begin->owner;
  std::vector<Use> live;  // ordered by start
  std::vector<Range> ranges;
  std::size_t previous = slabs.size();
  std::int64_t now = begin->lower;
  while (begin != end || !live.empty()) {
    for (; begin != end && begin->lower == now; ++begin) {
      const auto covers = [&](const Use& use) {
        return use.start <= begin->start && begin->stop <= use.stop && begin->upper <= use.upper;
      };
      if (!live.empty() && covers(live.front())) continue;  // a parent in use hides all its children
      const auto lower_start = [](const Use& a, const Use& b) { return a.start < b.start; };
      live.insert(std::upper_bound(live.begin(), live.end(), *begin, lower_start), *begin);
    }
    std::int64_t next = begin != end ? begin->lower : INT64_MAX;
    ranges.clear();
    for (const Use& use : live) {
      next = std::min(next, use.upper);
      if (ranges.empty() || ranges.back().stop < use.start) ranges.push_back({use.start, use.stop});
      ranges.back().stop = std::max(ranges.back().stop, use.stop);
    }
    const auto same = [](const Range& a, const Use& b) { return a.start == b.start && a.stop == b.stop; };
    if (std::equal(ranges.begin(), ranges.end(), slabs.begin() + previous, slabs.end(), same)) {
      for (std::size_t i = previous; i < slabs.size(); ++i) slabs[i].upper = next;
    } else {
      previous = slabs.size();
      for (const Range& range : ranges) append({owner, now, next, range.start, range.stop}, slabs);
    }
    now = next;
    live.erase(std::remove_if(live.begin(), live.end(), [&](const Use& use) { return use.upper == now; }), live.end());
  }
}

// The last beginning before each ending. Any two slabs that meet in time meet at one of these.
std::vector<std::int64_t> section_times(const std::vector<Use>& slabs) {
  std::vector<std::int64_t> lowers, uppers, times;
  for (const Use& slab : slabs) {
    lowers.push_back(slab.lower);
    uppers.push_back(slab.upper);
  }
  std::sort(lowers.begin(), lowers.end());
  std::sort(uppers.begin(), uppers.end());
  std::size_t begun = 0;
  for (const std::int64_t upper : uppers) {
    const std::size_t before = begun;
    while (begun < lowers.size() && lowers[begun] < upper) ++begun;
    if (begun > before) times.push_back(lowers[begun - 1]);
  }
  return times;
}

}  // namespace

double Item::area() const {
  double area = 0;
  for (const Piece& piece : pieces) area += static_cast<double>(piece.stop - piece.start) * (piece.last - piece.first);
  return area;
}

bool Item::flat() const {
  return std::all_of(pieces.begin(), pieces.end(), [](const Piece& piece) { return piece.start == 0; });
}

bool Item::connected() const {
  const auto apart = [](const Piece& a, const Piece& b) {
    return a.last != b.first || a.stop <= b.start || b.stop <= a.start;
  };
  return std::adjacent_find(pieces.begin(), pieces.end(), apart) == pieces.end();
}

bool Item::solid() const {
  const auto at_top = [&](const Piece& piece) { return piece.stop == size; };
  const auto at_bottom = [](const Piece& piece) { return piece.start == 0; };
  return (flat() || connected()) && std::any_of(pieces.begin(), pieces.end(), at_top) &&
         std::any_of(pieces.begin(), pieces.end(), at_bottom);
}

Bytes Bank::usable() const {
  Bytes usable = capacity;
  for (const Range& range : reserved) usable -= std::min(range.stop, capacity) - std::min(range.start, capacity);
  return usable;
}

Bytes Bank::height_holding(Bytes bytes) const {
  for (const Range& range : reserved) {
    if (range.start < bytes) bytes += range.stop - range.start;
  }
  return bytes;
}

const Berth* Request::berth_in(int bank) const {
  for (const Berth& berth : berths) {
    if (berth.bank == bank) return &berth;
  }
  return nullptr;
}

void merge_ranges(std::vector<Range>& ranges) {
  std::sort(ranges.begin(), ranges.end(), [](const Range& a, const Range& b) { return a.start < b.start; });
  std::size_t kept = 0;
  for (const Range range : ranges) {
    if (range.start >= range.stop) continue;
    if (kept == 0 || ranges[kept - 1].stop < range.start) ranges[kept++] = range;
    ranges[kept - 1].stop = std::max(ranges[kept - 1].stop, range.stop);
  }
  ranges.resize(kept);
}

Problem make_problem(std::vector<Request> requests, std::vector<Use> uses, std::vector<Bank> banks) {
  std::sort(uses.begin(), uses.end(), [](const Use& a, const Use& b) {
    return std::tie(a.owner, a.lower, a.start, b.stop) < std::tie(b.owner, b.lower, b.start, a.stop);
  });
  std::vector<Use> slabs;
  for (std::size_t begin = 0, end = 0; begin < uses.size(); begin = end) {
    while (end < uses.size() && uses[end].owner == uses[begin].owner) ++end;
    append_union(uses.data() + begin, uses.data() + end, slabs);
  }
  Problem problem{std::move(requests), std::move(banks), section_times(slabs)};
  const auto section = [&](std::int64_t time) {
    return static_cast<int>(std::lower_bound(problem.times.begin(), problem.times.end(), time) - problem.times.begin());
  };
  for (const Use& slab : slabs) {
    problem.requests[slab.owner].item.pieces.push_back(
        {section(slab.lower), section(slab.upper), slab.start, slab.stop});
  }
  for (Bank& bank : problem.banks) merge_ranges(bank.reserved);
  return problem;
}

void Load::add(const std::vector<Piece>& pieces, const Grid& padding) {
  for (const Piece& piece : pieces) {
    const Bytes bytes = padding.round_up(piece.stop - piece.start);
    steps_[piece.first] += bytes;
    steps_[piece.last] -= bytes;
  }
}

std::vector<Bytes> Load::by_section() const {
  std::vector<Bytes> load(steps_.size() - 1);
  std::partial_sum(steps_.begin(), steps_.end() - 1, load.begin());
  return load;
}

Bytes Load::peak() const {
  Bytes load = 0, peak = 0;
  for (const Bytes step : steps_) peak = std::max(peak, load += step);
  return peak;
}

}  // namespace snugfit
