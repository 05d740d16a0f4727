// Makes and opens DLPack capsules. This is C++ because a consumer may call a tensor's deleter from any thread, with an
// exception pending, or while the interpreter shuts down, none of which a Python callback survives.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace nb = nanobind;

namespace {

// The layouts of DLPack's ABI, major version 1.
struct Description {
  void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t rank;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* sizes;
  int64_t* strides;
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  Description tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  uint32_t major_version;
  uint32_t minor_version;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Description tensor;
};

constexpr uint64_t kReadOnly = 1;
constexpr uint64_t kCopied = 2;

using Pair = std::pair<int32_t, int32_t>;
using Extents = std::vector<int64_t>;

template <class Managed>
struct Export {
  Managed managed{};
  Extents sizes, strides;
  PyObject* owner = nullptr;
};

bool interpreter_is_running() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsInitialized() && !Py_IsFinalizing();
#else
  return Py_IsInitialized() && !_Py_IsFinalizing();
#endif
}

template <class Managed>
void end_export(Managed* managed) {
  std::unique_ptr<Export<Managed>> exported(static_cast<Export<Managed>*>(managed->context));
  if (!interpreter_is_running()) return;  // the process is about to give the memory back anyway
  PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF(exported->owner);
  PyGILState_Release(state);
}

template <class Managed>
void call_deleter(void* pointer) noexcept {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter) managed->deleter(managed);
}

// A consumer renames the capsule when it takes over the duty to call the deleter.
template <class Managed>
void drop_if_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName)) call_deleter<Managed>(PyCapsule_GetPointer(capsule, Managed::kName));
}

template <class Managed>
nb::object pack(nb::handle owner, Description tensor, Extents sizes, Extents strides, [[maybe_unused]] bool read_only) {
  auto exported = std::make_unique<Export<Managed>>();
  exported->sizes = std::move(sizes);
  exported->strides = std::move(strides);
  tensor.rank = static_cast<int32_t>(exported->sizes.size());
  tensor.sizes = exported->sizes.data();
  tensor.strides = exported->strides.data();
  Managed& managed = exported->managed;
  managed.tensor = tensor;
  managed.context = exported.get();
  managed.deleter = end_export<Managed>;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    managed.major_version = 1;
    managed.minor_version = 1;
    managed.flags = read_only ? kReadOnly : 0;
  }
  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, drop_if_unused<Managed>);
  if (!capsule) throw nb::python_error();
  exported.release()->owner = owner.inc_ref().ptr();
  return nb::steal(capsule);
}

template <class Managed>
nb::tuple unpack(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  bool read_only = false;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major_version != 1) throw nb::buffer_error("only major version 1 of DLPack is known");
    read_only = (managed->flags & kReadOnly) != 0;
  }
  nb::capsule keeper(managed, call_deleter<Managed>);
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  const Description& tensor = managed->tensor;
  Extents sizes(tensor.sizes, tensor.sizes + tensor.rank);
  nb::object strides = nb::none();
  if (tensor.strides) strides = nb::cast(Extents(tensor.strides, tensor.strides + tensor.rank));
  uint64_t address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  return nb::make_tuple(keeper, address, Pair(tensor.device_type, tensor.device_index), Pair(tensor.code, tensor.bits),
                        tensor.lanes, sizes, strides, read_only);
}

}  // namespace

NB_MODULE(_capsule, module) {
  module.def("pack", [](nb::handle owner, uintptr_t address, Pair device, Pair dtype, Extents sizes, Extents strides,
                        bool read_only, bool versioned) {
    if (sizes.size() != strides.size()) throw nb::value_error("sizes and strides differ in length");
    Description tensor{};
    tensor.data = reinterpret_cast<void*>(address);
    tensor.device_type = device.first;
    tensor.device_index = device.second;
    tensor.code = static_cast<uint8_t>(dtype.first);
    tensor.bits = static_cast<uint8_t>(dtype.second);
    tensor.lanes = 1;
    return versioned ? pack<Versioned>(owner, tensor, std::move(sizes), std::move(strides), read_only)
                     : pack<Unversioned>(owner, tensor, std::move(sizes), std::move(strides), read_only);
  });
  module.def("mark_copied", [](nb::handle capsule) {
    auto* managed = static_cast<Versioned*>(PyCapsule_GetPointer(capsule.ptr(), Versioned::kName));
    if (!managed) throw nb::python_error();
    managed->flags |= kCopied;
  });
  module.def("unpack", [](nb::handle capsule) {
    if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName)) return unpack<Versioned>(capsule);
    if (PyCapsule_IsValid(capsule.ptr(), Unversioned::kName)) return unpack<Unversioned>(capsule);
    throw nb::buffer_error("this is not an unused DLPack capsule");
  });
}
