// How much longer a search may run.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <thread>
#include <utility>

namespace snugfit {

// Counted steps, each weighted to take about a nanosecond. Unlike time, work is the same on every machine.
using Work = std::int64_t;

constexpr Work kMicrosecond = 1000;
constexpr Work kMillisecond = 1000 * kMicrosecond;
constexpr double kNever = std::numeric_limits<double>::infinity();

// The wall-clock limit and the caller's wish to stop, shared by all threads.
class Clock {
 public:
  // `poll` runs now and then on the thread that made the clock; it returns false to stop the search.
  Clock(double seconds, std::function<bool()> poll) : seconds_(seconds), poll_(std::move(poll)) {}

  double elapsed() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count(); }
  double limit() const { return seconds_; }
  // When the caller asked to stop, or kNever.
  double cancelled_at() const { return cancelled_at_.load(std::memory_order_relaxed); }

  double read() {
    const double now = elapsed();
    if (std::this_thread::get_id() == owner_ && now >= next_poll_ && cancelled_at() == kNever) {
      next_poll_ = now + kPollSeconds;
      if (poll_ && !poll_()) cancelled_at_ = now;
    }
    return now;
  }

 private:
  static constexpr double kPollSeconds = 0.1;
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  const std::thread::id owner_ = std::this_thread::get_id();
  const double seconds_;
  const std::function<bool()> poll_;
  double next_poll_ = kPollSeconds;
  std::atomic<double> cancelled_at_{kNever};
};

// A part of the allowed work and time. What a part spends is also charged to the whole it came from.
class Budget {
 public:
  Budget(Clock& clock, Work work) : Budget(clock, work, clock.limit(), nullptr) {}
  Budget(const Budget&) = delete;
  ~Budget() {
    if (whole_) whole_->spend(spent_);
  }

  Budget at_most(Work work) { return {clock_, std::min(work, left()), deadline_, this}; }
  Budget share(int parts) {
    const double now = clock_.elapsed();
    return {clock_, left() / parts, now + (deadline_ - now) / parts, this};
  }
  // For a first plan of so many pieces, which is made even when the limits are already passed. If the caller asks to
  // stop, it has one more second.
  Budget grace(std::size_t pieces) {
    return {clock_, kMillisecond + 10 * kMicrosecond * static_cast<Work>(pieces), kNever, this};
  }
  // For another thread; charges nobody.
  Budget detached() const { return {clock_, left(), deadline_, nullptr}; }

  void spend(Work work) { spent_ += work; }
  // Looks at the clock now, which exhausted() does only after some work.
  void poll() {
    next_reading_ = spent_ + 200 * kMicrosecond;
    const double now = clock_.read();
    late_ = now >= std::min(deadline_, clock_.cancelled_at() + (deadline_ == kNever ? 1 : 0));
  }
  Work spent() const { return spent_; }
  Work left() const { return std::max<Work>(0, limit_ - spent_); }

  bool exhausted() {
    if (spent_ >= next_reading_) poll();
    return late_ || spent_ >= limit_;
  }

 private:
  Budget(Clock& clock, Work work, double deadline, Budget* whole)
      : clock_(clock), limit_(work), deadline_(deadline), whole_(whole) {}

  Clock& clock_;
  const Work limit_;
  const double deadline_;
  Budget* const whole_;
  Work spent_ = 0, next_reading_ = 0;
  bool late_ = false;
};

// Luby's sequence 1, 1, 2, 1, 1, 2, 4, ...: run lengths that waste little when the right length is unknown.
class Luby {
 public:
  std::int64_t next() {
    const std::int64_t length = length_;
    if ((turn_ & -turn_) == length_) {
      ++turn_, length_ = 1;
    } else {
      length_ *= 2;
    }
    return length;
  }

 private:
  std::int64_t turn_ = 1, length_ = 1;
};

// SplitMix64. The standard library's distributions differ from one implementation to the next.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }
  int below(int limit) { return static_cast<int>(next() % static_cast<std::uint64_t>(limit)); }
  double fraction() { return static_cast<double>(next() >> 11) / 9007199254740992.0; }

 private:
  std::uint64_t state_;
};

}  // namespace snugfit
