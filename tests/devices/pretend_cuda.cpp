// Two `cuda` devices, or one `mps` device, for a CPU build of torch. Values are computed on the CPU
// at once, and each stream keeps only the time at which its queue would be empty. library.py builds
// and loads it.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/MPSHooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

using namespace c10;
using at::Tensor;
using std::optional;

namespace {

constexpr int DEVICES = 2, STREAMS = 64;

const bool IS_MPS = std::getenv("PRETEND_MPS");
const DeviceType TYPE = IS_MPS ? kMPS : kCUDA;
const DispatchKey KEY = IS_MPS ? DispatchKey::MPS : DispatchKey::CUDA;

thread_local DeviceIndex current_index = 0;
thread_local StreamId current_streams[DEVICES] = {};
// The copies to and from the CPU inside an operation are this file's work, not the program's.
thread_local int operation_depth = 0;

std::mutex queue_lock;
double busy_until[DEVICES][STREAMS];
std::map<std::string, double> costs;

// One stream is captured, but no thread may wait or query meanwhile.
std::atomic<bool> capturing, capture_spoiled, waits_raise, has_context[DEVICES];
std::atomic<StreamId> captured_stream;
std::atomic<long> streams_made, waits, launches, events_made, events_recorded;
std::atomic<int64_t> allocated[DEVICES], peak[DEVICES], capacity{INT64_MAX};

// Time

// While it is simulated, time passes only in waits, and by a tick at each reading.
constexpr double TICK = 1e-6;
std::atomic<bool> is_simulated;
std::atomic<double> simulated_time;
void (*after_simulated_wait)(double seconds) = nullptr;

double now() {
  if (is_simulated) return simulated_time += TICK;
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void pass_time(double seconds) {
  if (!is_simulated) return std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  if (seconds <= 0) return;
  simulated_time += seconds;
  if (after_simulated_wait) after_simulated_wait(seconds);
}

// Queues

Device resolve(DeviceIndex index) { return Device(TYPE, index < 0 ? current_index : index); }

Stream stream_of(DeviceIndex index, StreamId id) {
  return Stream(Stream::UNSAFE, resolve(index), id);
}

Stream current_stream(DeviceIndex index) {
  return stream_of(index, current_streams[resolve(index).index()]);
}

double end_of(Stream stream) {
  std::lock_guard<std::mutex> guard(queue_lock);
  return busy_until[stream.device_index()][stream.id()];
}

// Adds work that starts no earlier than `after`, and gives the time at which it ends.
double enqueue(Stream stream, double seconds, double after = 0) {
  std::lock_guard<std::mutex> guard(queue_lock);
  double& end = busy_until[stream.device_index()][stream.id()];
  return end = std::max({end, now(), after}) + seconds;
}

bool is_captured(Stream stream) { return capturing && stream.id() == captured_stream; }

void refuse_during_capture() {
  if (!capturing) return;
  capture_spoiled = true;
  TORCH_CHECK(false, "CUDA error: operation not permitted when stream is capturing");
}

// CUDA ends these calls by setting the thread's own device again, which opens a context there.
void come_back() { has_context[current_index] = true; }

void wait_until(double time) {
  ++waits;
  TORCH_CHECK(!waits_raise, "called a synchronizing CUDA operation");
  refuse_during_capture();
  pass_time(time - now());
}

// Devices, streams and events

// The pointer to an event is null until it is recorded.
struct PretendEvent {
  double time;  // When its stream reaches it.
  bool is_captured, was_read;
};

double time_of(void* event) { return event ? static_cast<PretendEvent*>(event)->time : 0; }

struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return TYPE; }
  DeviceIndex deviceCount() const noexcept override { return IS_MPS ? 1 : DEVICES; }
  Device getDevice() const override { return resolve(-1); }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < deviceCount(), "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
    come_back();
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    current_index = resolve(device.index()).index();
  }
  Device exchangeDevice(Device device) const override {
    Device earlier = getDevice();
    setDevice(device);
    return earlier;
  }
  void synchronizeDevice(const DeviceIndex index) const override {
    double end = 0;
    for (StreamId id = 0; id < STREAMS; ++id) end = std::max(end, end_of(stream_of(index, id)));
    come_back();
    wait_until(end);
  }

  Stream getStream(Device device) const override { return current_stream(device.index()); }
  Stream getDefaultStream(Device device) const override { return stream_of(device.index(), 0); }
  Stream getNewStream(Device device, int) const override {
    return stream_of(device.index(), IS_MPS ? 0 : 1 + streams_made++ % (STREAMS - 1));
  }
  Stream getStreamFromGlobalPool(Device device, bool) const override {
    return getNewStream(device, 0);
  }
  Stream exchangeStream(Stream stream) const override {
    Stream earlier = getStream(stream.device());
    current_streams[stream.device_index()] = stream.id();
    return earlier;
  }
  bool isStreamCapturing(const Stream& stream) const override { return is_captured(stream); }
  bool queryStream(const Stream& stream) const override {
    refuse_during_capture();
    return end_of(stream) <= now();
  }
  void synchronizeStream(const Stream& stream) const override { wait_until(end_of(stream)); }

  void record(void** event, const Stream& stream, DeviceIndex, EventFlag) const override {
    if (!*event) {
      ++events_made;
      *event = new PretendEvent;
    }
    ++events_recorded;
    come_back();
    *static_cast<PretendEvent*>(*event) = {enqueue(stream, 0), is_captured(stream), false};
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    if (event) come_back();
    delete static_cast<PretendEvent*>(event);
  }
  void block(void* event, const Stream& stream) const override {
    enqueue(stream, 0, time_of(event));
  }
  bool queryEvent(void* event) const override {
    refuse_during_capture();
    TORCH_CHECK(!event || !static_cast<PretendEvent*>(event)->is_captured,
                "CUDA error: operation not permitted on an event recorded in a capturing stream");
    return time_of(event) <= now();
  }
  void synchronizeEvent(void* event) const override { wait_until(time_of(event)); }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    if (IS_MPS) {
      synchronizeDevice(0);
      TORCH_CHECK(!std::exchange(static_cast<PretendEvent*>(end)->was_read, true),
                  "MPS would block for ever: the end event has been read before");
      TORCH_CHECK(time_of(end) > time_of(start), "End event was not recorded after start event");
    }
    come_back();
    TORCH_CHECK(queryEvent(start) && queryEvent(end), "CUDA error: device not ready");
    return float((time_of(end) - time_of(start)) * 1e3);  // CUDA gives single precision too.
  }
};

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex index) const override { return has_context[index]; }
  DeviceIndex deviceCount() const override { return DEVICES; }
  DeviceIndex getCurrentDevice() const override { return current_index; }
  DeviceIndex current_device() const override { return current_index; }
  Allocator* getPinnedMemoryAllocator() const override { return GetAllocator(kCPU); }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

struct AppleHooks : at::MPSHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasMPS() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return 1; }
  DeviceIndex getCurrentDevice() const override { return 0; }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

// Memory

// CUDA's allocator tells the profiler of every block, with the device's total. That of MPS does not.
struct Block {
  void* data;
  int64_t bytes;
  Device device;
};

void report(const Block& block, int64_t change) {
  int64_t total = allocated[block.device.index()] += change;
  if (total > peak[block.device.index()]) peak[block.device.index()] = total;
  if (change && !IS_MPS) reportMemoryUsageToProfiler(block.data, change, total, total, block.device);
}

void free_block(void* context) {
  std::unique_ptr<Block> block(static_cast<Block*>(context));
  report(*block, -block->bytes);
  free_cpu(block->data);
}

struct PretendAllocator : Allocator {
  DataPtr allocate(size_t bytes) override {
    Device device = resolve(-1);
    come_back();
    if (int64_t total = allocated[device.index()]; total + int64_t(bytes) > capacity) {
      reportOutOfMemoryToProfiler(bytes, total, total, device);
      TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ", bytes);
    }
    auto* block = new Block{alloc_cpu(bytes), int64_t(bytes), device};
    report(*block, block->bytes);
    return {block->data, block, &free_block, device};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
} allocator;

const DispatchKeySet KEYS(KEY);

ScalarType supported(optional<ScalarType> dtype) {
  TORCH_CHECK_TYPE(!IS_MPS || (dtype != kDouble && dtype != kComplexDouble),
                   "Cannot convert a MPS Tensor to float64 dtype");
  return dtype_or_default(dtype);
}

Tensor empty(IntArrayRef size, optional<ScalarType> dtype, optional<Layout>,
             optional<Device> device, optional<bool>, optional<MemoryFormat> format) {
  OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, &allocator, KEYS, supported(dtype), format);
}

Tensor empty_strided(IntArrayRef size, IntArrayRef stride, optional<ScalarType> dtype,
                     optional<Layout>, optional<Device> device, optional<bool>) {
  OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, stride, &allocator, KEYS, supported(dtype));
}

const Tensor& resize(const Tensor& tensor, IntArrayRef size, optional<MemoryFormat>) {
  if (tensor.sizes() == size) return tensor;
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  Storage storage = tensor.storage();
  size_t bytes = (tensor.storage_offset() + tensor.numel()) * tensor.itemsize();
  if (bytes > storage.nbytes()) {
    DeviceGuard guard(tensor.device());
    DataPtr larger = allocator.allocate(bytes);
    if (storage.nbytes()) std::memcpy(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  return tensor;
}

// Operations

Tensor seen_from_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

void wait_for(const Tensor& tensor) {
  if (!operation_depth) wait_until(end_of(current_stream(tensor.get_device())));
}

Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.is_cpu() != from.is_cpu()) {
    if (!non_blocking) wait_for(to.is_cpu() ? from : to);
  } else if (to.device() != from.device() && !operation_depth) {
    // A copy between devices holds up the streams of both.
    Stream source = current_stream(from.get_device()), target = current_stream(to.get_device());
    enqueue(source, 0, enqueue(target, 0, end_of(source)));
  }
  at::DisableRecordFunctionGuard unprofiled;
  Tensor target = seen_from_host(to);
  if (to.numel()) at::native::copy_(target, seen_from_host(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  Tensor target = resize(to, from.sizes(), {});
  return copy(target, from, false);
}

Scalar item(const Tensor& tensor) {
  wait_for(tensor);
  return at::native::_local_scalar_dense_cpu(seen_from_host(tensor));
}

void record_stream(Tensor&, Stream) {}

DeviceIndex device_of(ArrayRef<IValue> arguments) {
  for (const IValue& argument : arguments) {
    if (argument.isTensor() && argument.toTensor().defined() && !argument.toTensor().is_cpu()) {
      return argument.toTensor().get_device();
    }
  }
  return current_index;
}

struct InsideOperation {
  InsideOperation() { ++operation_depth; }
  ~InsideOperation() { --operation_depth; }
  at::DisableRecordFunctionGuard unprofiled;
};

// The host must see values to know what these return, or how large it is.
const std::set<std::string> NEED_VALUES{
    "aten::nonzero", "aten::masked_select",      "aten::_unique2", "aten::unique_dim",
    "aten::equal",   "aten::unique_consecutive", "aten::bincount"};

void launch(const OperatorHandle& op, torch::jit::Stack* stack) {
  const std::string& name = op.schema().name();
  DeviceIndex device = device_of(torch::jit::last(*stack, op.schema().arguments().size()));
  TORCH_CHECK_NOT_IMPLEMENTED(!IS_MPS || name != "aten::take", "MPS does not implement ", name);
  if (!operation_depth && NEED_VALUES.count(name)) wait_until(end_of(current_stream(device)));
  {
    InsideOperation inside;
    at::native::cpu_fallback(op, stack);
  }
  if (operation_depth) return;
  ++launches;
  Stream stream = current_stream(device);
  auto cost = costs.find(name);
  if (!is_captured(stream) && cost != costs.end()) enqueue(stream, cost->second);
}

const bool is_registered = [] {
  impl::DeviceGuardImplRegistrar(TYPE, new Guard);
  SetAllocator(TYPE, &allocator);
  auto* all = new torch::Library(torch::Library::IMPL, "_", KEY, __FILE__, __LINE__);
  all->fallback(torch::CppFunction::makeFromBoxedFunction<&launch>());
  auto& library = *new torch::Library(torch::Library::IMPL, "aten", KEY, __FILE__, __LINE__);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("copy_", copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("_local_scalar_dense", item);
  library.impl("record_stream", record_stream);
  library.impl("set_.source_Storage", at::native::set_);
  library.impl("set_.source_Storage_storage_offset", at::native::set_storage_cpu_);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  // These have a kernel for every device, which would be taken before the fallback.
  for (auto name : {"native_layer_norm", "native_group_norm", "convolution", "convolution_backward",
                    "abs.out"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&launch>());
  }
  return true;
}();

}  // namespace

// Torch looks its hooks up while it loads, so registering them would be too late.
const at::CUDAHooksInterface& at::detail::getCUDAHooks() {
  static auto* hooks = std::getenv("PRETEND_MPS") ? new at::CUDAHooksInterface : new Hooks;
  return *hooks;
}

const at::MPSHooksInterface& at::detail::getMPSHooks() {
  static auto* hooks = std::getenv("PRETEND_MPS") ? new AppleHooks : new at::MPSHooksInterface;
  return *hooks;
}

extern "C" {

void set_cost(const char* op, double seconds) { costs[op] = seconds; }

// The queues start empty, since their ends were read from the other clock.
void simulate_time(int on) {
  std::lock_guard<std::mutex> guard(queue_lock);
  std::memset(busy_until, 0, sizeof busy_until);
  simulated_time = now();
  is_simulated = on;
}
double read_clock() { return now(); }
void sleep_on_clock(double seconds) { pass_time(seconds); }
void call_after_waits(void (*function)(double)) { after_simulated_wait = function; }

void set_capacity(long bytes) { capacity = bytes; }
long allocated_bytes(int device) { return allocated[device]; }
long peak_bytes(int device) { return peak[device]; }
void reset_peak(int device) { peak[device] = allocated[device].load(); }

int context_is_open(int device) { return has_context[device]; }
void close_context(int device) { has_context[device] = false; }

void set_waits_raise(int on) { waits_raise = on; }

void begin_capture() {
  captured_stream = current_stream(-1).id();
  capturing = true;
}
int is_capturing() { return is_captured(current_stream(-1)); }
// Gives whether the capture is whole.
int end_capture() {
  capturing = false;
  return !capture_spoiled.exchange(false);
}

long count_waits() { return waits; }
long count_launches() { return launches; }
long count_events_made() { return events_made; }
long count_events_recorded() { return events_recorded; }

}
