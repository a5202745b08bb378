#pragma once

#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

namespace titan {

/// A GGUF that exists only as a header and as records in a worker's store.
struct StoredModel {
  struct Record {
    std::string hash;
    /// For each part, its size and where the file has it.
    std::vector<size_t> partBytes, offsets;
  };
  std::string objectsDir;
  std::vector<uint8_t> header;
  size_t fileBytes;
  std::vector<Record> records;
};

/// Lets llama.cpp read a stored model as a file. What no record covers reads as zeros.
/// A record is checked against its hash before any of it is given out.
class StoredModelReader {
 public:
  explicit StoredModelReader(const StoredModel& model);
  ~StoredModelReader() { fclose(stream_); }
  StoredModelReader(const StoredModelReader&) = delete;

  FILE* stream() const { return stream_; }
  /// Throws what made a read fail, if one did.
  void check() const;

  /// For the stream: they return -1 on failure.
  int64_t read(char* data, size_t bytes) noexcept;
  int64_t seek(int64_t offset, int whence) noexcept;

 private:
  struct Span {
    size_t offset, bytes, record, offsetInRecord;
  };

  size_t readAt(size_t offset, char* data, size_t bytes);
  void readRecord(const Span& span, size_t skipped, char* data, size_t bytes);

  const StoredModel& model_;
  std::vector<Span> spans_;
  /// For each record, the bytes that have been given out.
  std::vector<size_t> given_;
  size_t position_ = 0;
  std::exception_ptr failure_;
  std::vector<char> scratch_, streamBuffer_;
  FILE* stream_;
};

/// A read-only stream that calls the reader.
FILE* openStream(StoredModelReader& reader);

}  // namespace titan
