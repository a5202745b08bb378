#include "state/sequence-rows.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/error.h"
#include "ggml-backend.h"

namespace titan {
namespace {

constexpr uint32_t kNone = UINT32_MAX;

void append(std::vector<uint8_t>& to, std::span<const uint8_t> bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

size_t bytesOf(const Capture::Tensor& tensor) {
  size_t bytes = 0;
  for (auto [offset, size] : tensor.spans) bytes += size;
  return bytes;
}

}  // namespace

SequenceRows::SequenceRows(llama_memory_i& memory, int sequence)
    : sequence_(sequence), length_(memory.seq_pos_max(sequence) + 1), capture_(memory, sequence, false) {
  std::set<const ggml_tensor*> partial;
  for (Capture capture(memory, sequence, true); const Capture::Tensor& one : capture.tensors())
    partial.insert(one.tensor);
  for (size_t field = 0; field < capture_.fieldCount(); field++) {
    CellList list;
    if (findList(field, list)) field = lists_.emplace_back(std::move(list)).end() - 1;
  }
  // A list's tensors follow it, up to the next list or the first partial tensor.
  auto next = lists_.begin();
  CellList* current = nullptr;
  for (const Capture::Tensor& tensor : capture_.tensors()) {
    while (next != lists_.end() && next->field < tensor.field) current = &*next++;
    if (partial.contains(tensor.tensor)) {
      current = nullptr;
    } else {
      (current ? current->tensors : whole_).push_back(&tensor);
    }
  }
  std::erase_if(lists_, [](const CellList& list) { return list.tensors.empty(); });
}

/// A list is the sequence's length, and then for each position once: the position, 1, perhaps more, and the sequence.
bool SequenceRows::findList(size_t field, CellList& list) const {
  auto numberAt = [&](size_t at) {
    uint32_t number = kNone;
    if (at < capture_.fieldCount() && capture_.fields(at, at + 1).size() == sizeof number)
      memcpy(&number, capture_.fields(at, at + 1).data(), sizeof number);
    return number;
  };
  if (length_ == 0 || numberAt(field) != length_ || numberAt(field + 2) != 1) return false;
  list = {field, numberAt(field + 3) == kNone ? 4u : 3u, std::vector(length_, kNone)};
  for (uint32_t place = 0; place < length_; place++) {
    size_t record = field + 1 + place * list.fieldsPerRecord;
    uint32_t position = numberAt(record);
    if (position >= length_ || std::exchange(list.places[position], place) != kNone || numberAt(record + 1) != 1 ||
        numberAt(record + list.fieldsPerRecord - 1) != uint32_t(sequence_))
      return false;
  }
  return true;
}

/// Gives the offset and size of each run of the positions' bytes. A transposed tensor has many lanes, each with a value
/// for every cell. The first tensor of a list is never transposed, and has a span for each range of cells.
template <typename Visit>
void SequenceRows::forEachRun(const CellList& list, const Capture::Tensor& tensor, int from, int to,
                              Visit visit) const {
  size_t ranges = list.tensors.front()->spans.size(), lanes = tensor.spans.size() / ranges;
  size_t rowBytes = bytesOf(tensor) / lanes / length_;
  std::vector<size_t> firstPlaces{0};
  for (size_t range = 0; range < ranges; range++)
    firstPlaces.push_back(firstPlaces.back() + tensor.spans[range].second / rowBytes);
  for (size_t lane = 0; lane < lanes; lane++) {
    for (int position = from, count; position < to; position += count) {
      size_t place = list.places[position],
             range = std::ranges::upper_bound(firstPlaces, place) - firstPlaces.begin() - 1;
      count = 1;
      while (position + count < to && list.places[position + count] == place + count &&
             place + count < firstPlaces[range + 1])
        count++;
      visit(tensor.spans[lane * ranges + range].first + (place - firstPlaces[range]) * rowBytes, count * rowBytes);
    }
  }
}

void SequenceRows::checkRange(int from, int to) const {
  if (from < 0 || from > to || length_ == 0 || uint32_t(to) > length_)
    throw Error("not_found", "sequence ", sequence_, " does not hold the positions from ", from, " to ", to);
}

void SequenceRows::read(int from, int to, StateParts& parts) const {
  checkRange(from, to);
  for (const CellList& list : lists_) {
    std::vector<uint8_t>& cells = parts["cells/" + std::to_string(&list - lists_.data())];
    for (int position = from; position < to; position++) {
      size_t record = list.field + 1 + list.places[position] * list.fieldsPerRecord;
      append(cells, capture_.fields(record, record + list.fieldsPerRecord));
    }
    for (const Capture::Tensor* tensor : list.tensors) {
      if (!tensor->isHere) continue;
      std::vector<uint8_t>& rows = parts["rows/" + tensor->name];
      rows.resize(bytesOf(*tensor) / length_ * (to - from));
      uint8_t* next = rows.data();
      forEachRun(list, *tensor, from, to, [&](size_t offset, size_t size) {
        ggml_backend_tensor_get(tensor->tensor, std::exchange(next, next + size), offset, size);
      });
    }
  }
}

void SequenceRows::write(int from, int to, const StateParts& parts) const {
  checkRange(from, to);
  for (const CellList& list : lists_) {
    for (const Capture::Tensor* tensor : list.tensors) {
      if (!tensor->isHere) continue;
      auto rows = parts.find("rows/" + tensor->name);
      if (rows == parts.end() || rows->second.size() != bytesOf(*tensor) / length_ * (to - from))
        throw Error("data_loss", "the saved rows of ", tensor->name, " are missing, or of another size");
      const uint8_t* next = rows->second.data();
      forEachRun(list, *tensor, from, to, [&](size_t offset, size_t size) {
        ggml_backend_tensor_set(tensor->tensor, std::exchange(next, next + size), offset, size);
      });
    }
  }
}

void SequenceRows::readFrame(StateParts& parts) const {
  for (size_t at = 0; at <= lists_.size(); at++) {
    size_t end = at < lists_.size() ? lists_[at].field : capture_.fieldCount();
    append(parts["fields/" + std::to_string(at)], capture_.fields(at ? lists_[at - 1].end() : 0, end));
  }
  for (const Capture::Tensor* tensor : whole_) {
    if (tensor->isHere) Capture::copyOut(*tensor, parts["whole/" + tensor->name]);
  }
}

void SequenceRows::place(llama_memory_i& memory, int sequence, uint32_t length, const StateParts& parts) {
  std::vector<uint8_t> fields = parts.at("fields/0");
  for (int at = 0; parts.contains("fields/" + std::to_string(at + 1)); at++) {
    append(fields, {reinterpret_cast<const uint8_t*>(&length), sizeof length});
    append(fields, parts.at("cells/" + std::to_string(at)));
    append(fields, parts.at("fields/" + std::to_string(at + 1)));
  }
  replay(memory, sequence, false, fields, parts, "whole/");
}

}  // namespace titan
