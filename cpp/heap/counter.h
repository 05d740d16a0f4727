// Bytes that the process holds from glibc's allocator. Linking or preloading counter.cpp starts the count.
#pragma once

#include <cstdint>

extern "C" {
int64_t snugfit_heap_live();
int64_t snugfit_heap_peak();
// Forgets the peak so far, and returns the live bytes.
int64_t snugfit_heap_restart();
}
