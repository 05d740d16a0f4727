// The types that loading a method allocates. Three are private to the runtime, so their members are listed here.

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/core/exec_aten/util/tensor_dimension_limit.h>
#include <executorch/runtime/executor/merged_data_map.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/platform_memory_allocator.h>
#include <executorch/runtime/kernel/operator_registry.h>

using namespace executorch::runtime;
using namespace executorch::runtime::internal;
using executorch::aten::DimOrderType;
using executorch::aten::SizesType;
using executorch::aten::StridesType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;

struct ExternalConstant {
  const char* key;
  FreeableBuffer data;
};

struct LoadedDelegate {
  FreeableBuffer data;
  const BackendInterface* backend;
  DelegateHandle* handle;
};

struct LoadedChain {
  const void* serialized;
  Span<InstructionArgs> arguments;
  OpFunction* kernels;
};
