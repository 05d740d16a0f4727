// Replaces the allocator's entry points with ones that count each block at its usable size, and leave the work to glibc.
#include "counter.h"

#include <malloc.h>

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {

std::atomic<int64_t> live, peak;

void change(int64_t bytes) {
  const int64_t now = live += bytes;
  int64_t most = peak.load();
  while (now > most && !peak.compare_exchange_weak(most, now)) {
  }
}

int64_t size_of(void* block) { return static_cast<int64_t>(malloc_usable_size(block)); }

void* counted(void* block) {
  change(size_of(block));
  return block;
}

}  // namespace

extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void* __libc_valloc(size_t);
void* __libc_pvalloc(size_t);
void __libc_free(void*);

void* malloc(size_t size) noexcept { return counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) noexcept { return counted(__libc_calloc(count, size)); }
void* memalign(size_t alignment, size_t size) noexcept { return counted(__libc_memalign(alignment, size)); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return counted(__libc_memalign(alignment, size)); }
void* valloc(size_t size) noexcept { return counted(__libc_valloc(size)); }
void* pvalloc(size_t size) noexcept { return counted(__libc_pvalloc(size)); }

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  if (alignment < sizeof(void*) || (alignment & (alignment - 1))) return EINVAL;
  void* block = counted(__libc_memalign(alignment, size));
  if (!block) return ENOMEM;
  *result = block;
  return 0;
}

void* realloc(void* block, size_t size) noexcept {
  const int64_t before = size_of(block);
  void* moved = __libc_realloc(block, size);
  if (moved || !size) change(size_of(moved) - before);  // a failure leaves the block as it was
  return moved;
}

void free(void* block) noexcept {
  change(-size_of(block));
  __libc_free(block);
}

int64_t snugfit_heap_live() { return live; }
int64_t snugfit_heap_peak() { return peak; }
int64_t snugfit_heap_restart() { return peak = live.load(); }

}  // extern "C"
