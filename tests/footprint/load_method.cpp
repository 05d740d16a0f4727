// Loads one method on the stock runtime, with allocators of given sizes, and prints "ERROR_CODE BYTES_USED".
//
//   load_method PROGRAM.pte WEIGHTS.ptd|- METHOD METHOD_ALLOCATOR_BYTES TEMP_ALLOCATOR_BYTES|- [run]

#include <executorch/extension/data_loader/file_data_loader.h>
#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

using namespace executorch::runtime;
using executorch::extension::FileDataLoader;
using executorch::extension::FlatTensorDataMap;

// Zeroed, aligned for any type, and never freed.
static uint8_t* pool(size_t size) { return static_cast<uint8_t*>(std::calloc(size + 1, 1)); }

static Error run(Method& method) {
  for (size_t i = 0; i < method.inputs_size(); ++i) {
    if (Error error = method.set_input(method.get_input(i), i); error != Error::Ok) return error;
  }
  return method.execute();
}

int main(int argc, char** argv) {
  if (argc < 6) return 2;
  runtime_init();
  auto loader = FileDataLoader::from(argv[1]);
  auto program = Program::load(&loader.get());

  std::optional<FileDataLoader> weights_loader;
  std::optional<FlatTensorDataMap> weights;
  if (std::string(argv[2]) != "-") {
    weights_loader.emplace(std::move(FileDataLoader::from(argv[2]).get()));
    weights.emplace(std::move(FlatTensorDataMap::load(&*weights_loader).get()));
  }

  auto meta = program->method_meta(argv[3]);
  std::vector<Span<uint8_t>> arenas;
  for (size_t i = 0; i < meta->num_memory_planned_buffers(); ++i) {
    size_t size = meta->memory_planned_buffer_size(i).get();
    arenas.emplace_back(pool(size), size);
  }
  HierarchicalAllocator planned({arenas.data(), arenas.size()});
  uint32_t method_bytes = std::atol(argv[4]), temp_bytes = std::atol(argv[5]);
  MemoryAllocator method_allocator(method_bytes, pool(method_bytes));
  MemoryAllocator temp_allocator(temp_bytes, pool(temp_bytes));
  MemoryManager memory(&method_allocator, &planned, std::string(argv[5]) == "-" ? nullptr : &temp_allocator);

  auto method = program->load_method(argv[3], &memory, nullptr, weights ? &*weights : nullptr);
  Error error = method.ok() && argc > 6 ? run(method.get()) : method.error();
  std::printf("%u %lu\n", static_cast<unsigned>(error), static_cast<unsigned long>(method_allocator.used_size()));
}
