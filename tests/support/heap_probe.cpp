// What the stock runtime takes from the heap to load and run `forward`. The file is mapped, so it is not counted.
//
//   heap_probe MODEL.pte [CALLS] [--threads N] [--inputs FILE] [--outputs FILE] [--load LIBRARY]...
//
// Without --inputs, floats are seeded, integers are 0, and shapes are the largest. A file of tensors holds a Header and
// then the bytes of each, call after call; inputs start over when they run out.
#include <dlfcn.h>
#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <random>
#include <vector>

#include "counter.h"

// The wheel exports these, but ships no header for them.
namespace executorch::extension::threadpool {
struct ThreadPool {
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

using namespace executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;

namespace {

struct Header {
  int64_t bytes;
  int32_t type, rank, sizes[16];
  uint8_t dim_order[16];
};

struct Options {
  const char *model = nullptr, *inputs = nullptr, *outputs = nullptr;
  int calls = 2, threads = 1;
};

void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "heap_probe: %s\n", otherwise);
  _exit(1);
}

Options parse(int argc, char** argv) {
  Options options;
  for (int at = 1; at < argc; ++at) {
    const auto is = [&](const char* flag) { return at + 1 < argc && !std::strcmp(argv[at], flag); };
    if (is("--threads")) {
      options.threads = std::atoi(argv[++at]);
    } else if (is("--inputs")) {
      options.inputs = argv[++at];
    } else if (is("--outputs")) {
      options.outputs = argv[++at];
    } else if (is("--load")) {
      if (!dlopen(argv[++at], RTLD_LAZY | RTLD_GLOBAL)) require(false, dlerror());
    } else if (!options.model) {
      options.model = argv[at];
    } else {
      options.calls = std::atoi(argv[at]);
    }
  }
  require(options.model && options.calls > 0 && options.threads > 0, "bad arguments; see the top of heap_probe.cpp");
  return options;
}

Span<uint8_t> mapped(const char* path) {
  struct stat info;
  const int file = open(path, O_RDONLY);
  require(file >= 0 && !fstat(file, &info), "cannot open a file");
  return {static_cast<uint8_t*>(mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, file, 0)), size_t(info.st_size)};
}

// The caller's own inputs are kept off the heap. XNNPACK may read a little past their end.
void* uncounted(size_t size) {
  return mmap(nullptr, size + 128, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

template <typename TensorOrInfo>
Header header_of(const TensorOrInfo& tensor) {
  Header header{int64_t(tensor.nbytes()), int32_t(tensor.scalar_type()), int32_t(tensor.sizes().size()), {}, {}};
  std::copy(tensor.sizes().begin(), tensor.sizes().end(), header.sizes);
  std::copy(tensor.dim_order().begin(), tensor.dim_order().end(), header.dim_order);
  return header;
}

class Inputs {
 public:
  explicit Inputs(const char* path) : given_(path ? mapped(path) : Span<uint8_t>()) {}

  Error set(Method& method, size_t position) {
    const EValue value = method.mutable_input(position);
    if (!value.isTensor()) return method.set_input(value, position);
    Header header = header_of(method.method_meta().input_tensor_meta(position).get());
    void* data = given_.empty() ? seeded(header) : next(header);
    executorch::aten::TensorImpl tensor(ScalarType(header.type), header.rank, header.sizes, data, header.dim_order);
    return method.set_input(Tensor(&tensor), position);
  }

 private:
  void* seeded(const Header& header) {
    void* data = uncounted(header.bytes);
    const auto draw = [&] { return random_() / 2147483648.f - 1; };
    if (ScalarType(header.type) == ScalarType::Float) std::generate_n(static_cast<float*>(data), header.bytes / 4, draw);
    if (ScalarType(header.type) == ScalarType::Half)
      std::generate_n(static_cast<executorch::aten::Half*>(data), header.bytes / 2, draw);
    return data;
  }

  void* next(Header& header) {
    std::memcpy(&header, given_.data() + read_, sizeof header);
    void* data = std::memcpy(uncounted(header.bytes), given_.data() + read_ + sizeof header, header.bytes);
    read_ = (read_ + sizeof header + header.bytes) % given_.size();
    return data;
  }

  Span<uint8_t> given_;
  size_t read_ = 0;
  std::mt19937 random_{0};
};

void write_outputs(const Method& method, int file) {
  for (size_t i = 0; i < method.outputs_size(); ++i) {
    if (!method.get_output(i).isTensor()) continue;
    const Tensor output = method.get_output(i).toTensor();
    const Header header = header_of(output);
    require(write(file, &header, sizeof header) > 0 && write(file, output.const_data_ptr(), header.bytes) == header.bytes,
            "cannot write the outputs");
  }
}

unsigned long long digest_of_outputs(const Method& method) {
  unsigned long long digest = 14695981039346656037ull;
  for (size_t i = 0; i < method.outputs_size(); ++i) {
    if (!method.get_output(i).isTensor()) continue;
    const Tensor output = method.get_output(i).toTensor();
    const uint8_t* bytes = output.const_data_ptr<uint8_t>();
    for (size_t at = 0, size = output.nbytes(); at < size; ++at) digest = (digest ^ bytes[at]) * 1099511628211ull;
  }
  return digest;
}

double now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

}  // namespace

int main(int argc, char** argv) {
  const Options options = parse(argc, argv);
  runtime_init();
  executorch::extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(options.threads);
  const Span<uint8_t> file = mapped(options.model);
  executorch::extension::BufferDataLoader loader(file.data(), file.size());
  auto program = Program::load(&loader);
  require(program.ok(), "the program does not load");
  auto meta = program->method_meta("forward");
  require(meta.ok(), "there is no method `forward`");
  Inputs inputs(options.inputs);
  const int sink = options.outputs ? open(options.outputs, O_WRONLY | O_CREAT | O_TRUNC, 0666) : -1;

  const long base = snugfit_heap_restart();
  long arenas = 0;
  std::vector<Span<uint8_t>> spans;
  for (size_t i = 0; i < meta->num_memory_planned_buffers(); ++i) {
    const size_t size = meta->memory_planned_buffer_size(i).get();
    spans.emplace_back(static_cast<uint8_t*>(calloc(size + 1, 1)), size);
    arenas += size;
  }
  executorch::extension::MallocMemoryAllocator tables, temp;
  HierarchicalAllocator planned({spans.data(), spans.size()});
  MemoryManager manager(&tables, &planned, &temp);
  auto method = program->load_method("forward", &manager);
  require(method.ok(), "the method does not load");
  const long loaded = snugfit_heap_live() - base;

  double seconds = 1e9, cpu_seconds = 1e9;
  for (int call = 0; call < options.calls; ++call) {
    for (size_t i = 0; i < method->inputs_size(); ++i) require(inputs.set(*method, i) == Error::Ok, "an input is refused");
    const double started = now(CLOCK_MONOTONIC), cpu_started = now(CLOCK_PROCESS_CPUTIME_ID);
    require(method->execute() == Error::Ok, "a call fails");
    seconds = std::min(seconds, now(CLOCK_MONOTONIC) - started);
    cpu_seconds = std::min(cpu_seconds, now(CLOCK_PROCESS_CPUTIME_ID) - cpu_started);
    if (options.outputs) write_outputs(*method, sink);
  }
  const long settled = snugfit_heap_live() - base, peak = snugfit_heap_peak() - base;
  std::printf(
      "{\"arenas\": %ld, \"loaded\": %ld, \"settled\": %ld, \"peak\": %ld, \"seconds\": %.6f, \"cpu_seconds\": %.6f, "
      "\"digest\": \"%016llx\"}\n",
      arenas, loaded, settled, peak, seconds, cpu_seconds, digest_of_outputs(*method));
}
