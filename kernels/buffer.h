// An array that a device allocated. The device must outlive it.
#pragma once

#include <cstddef>
#include <utility>

#include "kernels/table_kernels.h"

namespace tbe {

/// A buffer that grows takes this much more than is asked for, so that batches of varying size
/// soon stop allocating.
constexpr double kBufferHeadroom = 1.5;

template <class T>
class Buffer {
 public:
  explicit Buffer(Device& device, size_t count = 0, Memory memory = Memory::kDevice)
      : device_(&device), memory_(memory) {
    reset(count);
  }
  /// It holds a copy of `values`.
  Buffer(Device& device, const std::vector<T>& values) : Buffer(device, values.size()) {
    device.upload(data_, values.data(), size_ * sizeof(T));
  }
  Buffer(Buffer&& other) noexcept
      : device_(other.device_),
        memory_(other.memory_),
        data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(memory_, other.memory_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { release(); }

  T* data() const { return data_; }
  size_t size() const { return size_; }

  /// Replaces the contents by `count` zeros.
  void reset(size_t count) {
    release();
    if (count > 0) data_ = static_cast<T*>(device_->allocate(count * sizeof(T), memory_));
    size_ = count;
    device_->add_held(memory_, static_cast<int64_t>(size_ * sizeof(T)));
  }

  /// Room for `count` elements. Growing loses the contents.
  T* reserve(size_t count) {
    if (count > size_) reset(static_cast<size_t>(static_cast<double>(count) * kBufferHeadroom));
    return data_;
  }

 private:
  void release() noexcept {
    if (data_ == nullptr) return;
    device_->release(data_, size_ * sizeof(T), memory_);
    device_->add_held(memory_, -static_cast<int64_t>(size_ * sizeof(T)));
    data_ = nullptr;
    size_ = 0;
  }

  Device* device_;
  Memory memory_;
  T* data_ = nullptr;
  size_t size_ = 0;
};

/// An array that keeps its contents as it grows, and may then lie elsewhere.
template <class T>
class GrowingBuffer {
 public:
  explicit GrowingBuffer(Device& device, Memory memory = Memory::kDevice)
      : device_(device), memory_(memory), region_(device.make_region(memory)) {}
  GrowingBuffer(const GrowingBuffer&) = delete;
  ~GrowingBuffer() { device_.add_held(memory_, -bytes()); }

  T* data() const { return data_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * static_cast<int64_t>(sizeof(T)); }

  /// Room for `count` elements. New ones are zeros.
  T* grow(int64_t count) {
    if (count <= size_) return data_;
    data_ = reinterpret_cast<T*>(region_->grow(count * sizeof(T)));
    device_.add_held(memory_, (count - std::exchange(size_, count)) * int64_t{sizeof(T)});
    return data_;
  }

 private:
  Device& device_;
  Memory memory_;
  std::unique_ptr<Region> region_;
  T* data_ = nullptr;
  int64_t size_ = 0;
};

/// An array in device memory with a twin that the host may touch. The host must leave the twin
/// alone until a queued copy has passed.
template <class T>
class Mirror {
 public:
  Mirror(Device& device, size_t count)
      : device_(&device), on_device_(device, count), on_host_(device, count, Memory::kStaging) {}

  T* device() const { return on_device_.data(); }
  T* host() const { return on_host_.data(); }
  size_t size() const { return on_host_.size(); }

  void upload(Stream stream) { device_->copy(device(), host(), size() * sizeof(T), stream); }
  void download(Stream stream) { device_->copy(host(), device(), size() * sizeof(T), stream); }

 private:
  Device* device_;
  Buffer<T> on_device_;
  Buffer<T> on_host_;
};

}  // namespace tbe
