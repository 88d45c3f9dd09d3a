#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "tally/base/recycled.h"

namespace tally::internal {

// A vector that holds `kInline` elements in itself, and more in a recycled block. Every call of an
// operator makes several, so they count in the time of a tiny one. absl::InlinedVector branches at
// each access to find its elements, where this one keeps a pointer to them.
template <typename T, uint32_t kInline>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() : data_(own()) {}
  explicit SmallVector(size_t size, const T& value = T()) : SmallVector() { resize(size, value); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) : SmallVector() {
    reserve(static_cast<size_t>(std::distance(first, last)));
    for (; first != last; ++first) emplace_back(*first);
  }
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept : SmallVector() { TakeFrom(other); }

  SmallVector& operator=(SmallVector other) noexcept {
    clear();
    TakeFrom(other);
    return *this;
  }

  [[gnu::always_inline]] ~SmallVector() {
    for (T& element : *this) element.~T();
    FreeBlock();
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  T* data() { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  T& front() { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  T& operator[](size_t index) { return data_[index]; }

  const T* data() const { return data_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& front() const { return data_[0]; }
  const T& back() const { return data_[size_ - 1]; }
  const T& operator[](size_t index) const { return data_[index]; }

  bool operator==(const SmallVector& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

  template <typename... Arguments>
  [[gnu::always_inline]] T& emplace_back(Arguments&&... arguments) {
    const uint32_t size = size_;
    if (size == capacity_) [[unlikely]]
      return GrowWith(std::forward<Arguments>(arguments)...);
    T* const element = new (data_ + size) T(std::forward<Arguments>(arguments)...);
    size_ = size + 1;
    return *element;
  }
  [[gnu::always_inline]] void push_back(const T& value) { emplace_back(value); }
  [[gnu::always_inline]] void push_back(T&& value) { emplace_back(std::move(value)); }

  template <std::forward_iterator Iterator>
  void insert(const T* position, Iterator first, Iterator last) {
    const ptrdiff_t index = position - data_;
    const uint32_t old_size = size_;
    for (; first != last; ++first) emplace_back(*first);
    std::rotate(data_ + index, data_ + old_size, end());
  }
  void insert(const T* position, std::initializer_list<T> values) {
    insert(position, values.begin(), values.end());
  }
  void insert(const T* position, const T& value) { insert(position, &value, &value + 1); }

  void pop_back() { Truncate(end() - 1); }
  void clear() { Truncate(data_); }
  void erase(T* first, T* last) {
    if (first != last) Truncate(std::move(last, end(), first));
  }

  // `value` is not one of the elements.
  void resize(size_t size, const T& value = T()) {
    if (size < size_) return Truncate(data_ + size);
    reserve(size);
    while (size_ < size) push_back(value);
  }

  void reserve(size_t capacity) {
    if (capacity > capacity_) [[unlikely]]
      MoveToBlock(capacity);
  }

 private:
  T* own() { return reinterpret_cast<T*>(own_); }

  void Truncate(T* new_end) {
    std::destroy(new_end, end());
    size_ = static_cast<uint32_t>(new_end - data_);
  }

  [[gnu::always_inline]] void FreeBlock() {
    if (capacity_ > kInline) [[unlikely]]
      Recycled<T>().deallocate(data_, capacity_);
  }

  [[gnu::noinline]] void MoveToBlock(size_t capacity) {
    static_assert(std::is_nothrow_move_constructible_v<T>);
    if (capacity > UINT32_MAX) throw std::bad_alloc();
    T* const block = Recycled<T>().allocate(capacity);
    std::uninitialized_move_n(data_, size_, block);
    std::destroy_n(data_, size_);
    FreeBlock();
    data_ = block;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  template <typename... Arguments>
  [[gnu::noinline]] T& GrowWith(Arguments&&... arguments) {
    T element(std::forward<Arguments>(arguments)...);  // They may be among those that move.
    MoveToBlock(size_t{2} * capacity_);
    return *new (data_ + size_++) T(std::move(element));
  }

  // This one must be empty, and `other` is afterwards.
  void TakeFrom(SmallVector& other) noexcept {
    if (other.capacity_ > kInline) {
      FreeBlock();
      data_ = std::exchange(other.data_, other.own());
      capacity_ = std::exchange(other.capacity_, kInline);
    } else {
      std::uninitialized_move_n(other.data_, other.size_, data_);
      std::destroy_n(other.data_, other.size_);
    }
    size_ = std::exchange(other.size_, 0);
  }

  T* data_;
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  alignas(T) std::byte own_[kInline * sizeof(T)];
};

}  // namespace tally::internal
