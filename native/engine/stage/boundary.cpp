#include "stage/boundary.h"

#include <cstring>
#include <optional>

#include "base/error.h"
#include "ggml-backend.h"
#include "stage/graph-place.h"

namespace titan {
namespace {

struct Head {
  uint64_t key, bytes;
};

std::optional<std::span<const uint8_t>> find(std::span<const uint8_t> all, uint64_t key) {
  for (Head head; all.size() >= sizeof head; all = all.subspan(sizeof head + head.bytes)) {
    memcpy(&head, all.data(), sizeof head);
    if (head.bytes > all.size() - sizeof head) break;
    if (head.key == key) return all.subspan(sizeof head, head.bytes);
  }
  return std::nullopt;
}

}  // namespace

void Boundary::begin(std::vector<uint8_t> incoming) {
  incoming_ = std::move(incoming);
  outgoing_.clear();
  failure_ = nullptr;
}

const uint8_t* Boundary::received(const ggml_tensor* tensor) {
  auto found = find(incoming_, placeOf(tensor).key);
  if (found && found->size() == ggml_nbytes(tensor)) return found->data();
  failure_ = std::make_exception_ptr(Error("unsupported", "this stage needs ", ggml_nbytes(tensor), " bytes of ",
                                           tensor->name, ", and the one before it gave ", found ? found->size() : 0));
  return nullptr;
}

uint8_t* Boundary::append(const ggml_tensor* tensor) {
  Head head{placeOf(tensor).key, ggml_nbytes(tensor)};
  if (find(outgoing_, head.key)) {
    failure_ =
        std::make_exception_ptr(Error("unsupported", "one step gave ", tensor->name, " to the next stage twice"));
    return nullptr;
  }
  size_t at = outgoing_.size();
  outgoing_.resize(at + sizeof head + head.bytes);
  memcpy(&outgoing_[at], &head, sizeof head);
  return &outgoing_[at + sizeof head];
}

void Boundary::receive(const ggml_tensor* tensor, void* data, size_t offset, size_t bytes) {
  const uint8_t* from = received(tensor);
  from ? memcpy(data, from + offset, bytes) : memset(data, 0, bytes);
}

void Boundary::send(const ggml_tensor* tensor) {
  if (uint8_t* to = append(tensor)) ggml_backend_tensor_get(tensor, to, 0, ggml_nbytes(tensor));
}

void Boundary::forward(const ggml_tensor* tensor) {
  if (uint8_t* to = append(tensor)) receive(tensor, to, 0, ggml_nbytes(tensor));
}

void Boundary::check() const {
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace titan
