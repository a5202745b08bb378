#include "stage/stored-model.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <numeric>

#include "base/align.h"
#include "base/content-hash.h"
#include "base/error.h"
#include "disk/uncached.h"

namespace titan {
namespace {

constexpr size_t kStreamBufferBytes = 256 << 10;

struct Descriptor {
  int number;
  ~Descriptor() { close(number); }
};

bool readAll(int descriptor, size_t offset, char* data, size_t bytes) {
  for (ssize_t got; bytes > 0; offset += got, data += got, bytes -= got) {
    while ((got = pread(descriptor, data, bytes, off_t(offset))) < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
  }
  return true;
}

bool matchesHash(int descriptor, const StoredModel::Record& record, std::vector<char>& scratch) {
  ContentHash hash;
  size_t start = 0;
  for (size_t bytes : record.partBytes) {
    for (size_t done = 0, step; done < bytes; done += step) {
      step = std::min(scratch.size(), bytes - done);
      if (!readAll(descriptor, start + done, scratch.data(), step)) return false;
      hash.update(scratch.data(), step);
    }
    start += alignUp(bytes, kPageBytes);
  }
  return hash.hex() == record.hash;
}

}  // namespace

StoredModelReader::StoredModelReader(const StoredModel& model)
    : model_(model), given_(model.records.size()), scratch_(kStreamBufferBytes), streamBuffer_(kStreamBufferBytes) {
  for (size_t r = 0; r < model.records.size(); r++) {
    const StoredModel::Record& record = model.records[r];
    if (record.offsets.size() != record.partBytes.size())
      throw Error("invalid_input", "each part of a record needs an offset");
    for (size_t p = 0, start = 0; p < record.partBytes.size(); start += alignUp(record.partBytes[p++], kPageBytes)) {
      spans_.push_back({record.offsets[p], record.partBytes[p], r, start});
    }
  }
  std::ranges::sort(spans_, {}, &Span::offset);
  stream_ = openStream(*this);
  if (!stream_) throw Error("resource_exhausted", "cannot open a stream: ", strerror(errno));
  setvbuf(stream_, streamBuffer_.data(), _IOFBF, streamBuffer_.size());
}

void StoredModelReader::check() const {
  if (failure_) std::rethrow_exception(failure_);
}

int64_t StoredModelReader::read(char* data, size_t bytes) noexcept try {
  size_t done =
      position_ < model_.fileBytes ? readAt(position_, data, std::min(bytes, model_.fileBytes - position_)) : 0;
  position_ += done;
  return int64_t(done);
} catch (...) {
  failure_ = std::current_exception();
  errno = EIO;
  return -1;
}

int64_t StoredModelReader::seek(int64_t offset, int whence) noexcept {
  offset += int64_t(whence == SEEK_CUR ? position_ : whence == SEEK_END ? model_.fileBytes : 0);
  if (offset < 0) return errno = EINVAL, -1;
  return int64_t(position_ = size_t(offset));
}

/// Fills all of `data`, since the C library takes a short read after a seek to mean that it must seek again.
size_t StoredModelReader::readAt(size_t offset, char* data, size_t bytes) {
  memset(data, 0, bytes);
  if (offset < model_.header.size())
    memcpy(data, &model_.header[offset], std::min(bytes, model_.header.size() - offset));
  auto span = std::ranges::upper_bound(spans_, offset, {}, &Span::offset);
  for (span -= span != spans_.begin(); span != spans_.end() && span->offset < offset + bytes; span++) {
    size_t from = std::max(offset, span->offset), to = std::min(offset + bytes, span->offset + span->bytes);
    if (from < to) readRecord(*span, from - span->offset, data + (from - offset), to - from);
  }
  return bytes;
}

void StoredModelReader::readRecord(const Span& span, size_t skipped, char* data, size_t bytes) {
  const StoredModel::Record& record = model_.records[span.record];
  std::string path = model_.objectsDir + "/" + record.hash.substr(0, 2) + "/" + record.hash;
  Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (file.number < 0) throw Error("data_loss", "cannot open ", path, ": ", strerror(errno));
  size_t& given = given_[span.record];
  if ((given == 0 && !matchesHash(file.number, record, scratch_)) ||
      !readAll(file.number, span.offsetInRecord + skipped, data, bytes)) {
    unlink(path.c_str());  // so that the next deploy sends it again
    throw Error("data_loss", "a tensor is damaged in ", path);
  }
  given += bytes;
  if (given >= std::reduce(record.partBytes.begin(), record.partBytes.end())) dropFromPageCache(file.number, 0, 0);
}

}  // namespace titan
