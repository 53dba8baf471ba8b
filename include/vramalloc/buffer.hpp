// An owning buffer of device memory, over the C API. Header only; needs C++14 and no CUDA header.
#pragma once

#include <vramalloc/vramalloc.h>

#include <cstddef>
#include <stdexcept>
#include <utility>

namespace vramalloc {

// A failed call. what() is the cause, as vram_last_error() gave it.
class Error : public std::runtime_error {
 public:
  Error(vram_status status, const char* message) : std::runtime_error(message), status_(status) {}

  vram_status status() const noexcept { return status_; }

 private:
  vram_status status_;
};

// Turns the result of any vram_ call into an exception.
inline void check(vram_status status) {
  if (status != VRAM_OK) throw Error(status, vram_last_error());
}

// Uninitialised device memory, allocated and later freed in the order of one stream. That stream
// must outlive the buffer, and stay registered if the buffer was given it as a vram_stream.
class Buffer {
 public:
  Buffer() noexcept = default;

  // `stream` is a cudaStream_t or CUstream; nullptr is the legacy default stream.
  Buffer(std::size_t bytes, int device, CUstream_st* stream) : size_(bytes), stream_(stream) {
    check(vram_alloc(&data_, bytes, device, stream));
  }

  Buffer(std::size_t bytes, vram_stream* stream) : size_(bytes), registered_(stream) {
    check(vram_alloc_on(&data_, bytes, stream));
  }

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }

  // A free that fails here goes unreported. Call reset() first to learn of it.
  ~Buffer() { free_block(); }

  // Null if the buffer is empty.
  void* data() const noexcept { return data_; }
  template <typename T>
  T* as() const noexcept {
    return static_cast<T*>(data_);
  }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }

  // Declares that another stream uses the buffer too; see vram_record_use.
  void record_use(CUstream_st* stream) const {
    if (!empty()) check(vram_record_use(data_, stream));
  }
  void record_use_on(vram_stream* stream) const {
    if (!empty()) check(vram_record_use_on(data_, stream));
  }

  // Frees the memory now. If that throws, the buffer still owns the memory, unless it is gone:
  // freed behind the buffer's back, or freed by this call, which found its guard bytes damaged.
  void reset() {
    const vram_status status = free_block();
    if (status == VRAM_OK || status == VRAM_ERROR_INVALID_POINTER ||
        status == VRAM_ERROR_CORRUPTION) {
      release();
    }
    check(status);
  }

  // Hands the memory to the caller, who frees it.
  void* release() noexcept {
    size_ = 0;
    return std::exchange(data_, nullptr);
  }

  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(stream_, other.stream_);
    std::swap(registered_, other.registered_);
  }

 private:
  vram_status free_block() const noexcept {
    if (data_ == nullptr) return VRAM_OK;
    return registered_ != nullptr ? vram_free_on(data_, registered_) : vram_free(data_, stream_);
  }

  void* data_ = nullptr;
  std::size_t size_ = 0;
  CUstream_st* stream_ = nullptr;
  vram_stream* registered_ = nullptr;
};

}  // namespace vramalloc
