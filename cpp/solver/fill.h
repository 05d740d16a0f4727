// Fills one bank with as many candidates as will go in, taking them in the order given.
#pragma once

#include "arena.h"
#include "budget.h"
#include "orders.h"
#include "rules.h"

namespace snugfit {

// `pins` is by item, and so is the answer: an offset, or kNone for an item that is left out. With no `packing` work,
// each item takes the lowest free offset. With some, those whose bytes would fit are packed together first.
Offsets fill(const Arena& candidates, const Offsets& pins, const Order& order, Work packing, Rules rules,
             Random& random, Budget& budget);

}  // namespace snugfit
