#include "disk/part-reader.h"

#include <algorithm>
#include <cstring>

#include "base/align.h"

namespace titan {
namespace {

size_t paddedBytes(const PartReader::Request& request) {
  size_t bytes = 0;
  for (const Part& part : request.parts) bytes += alignUp(part.bytes(), request.padding);
  return bytes;
}

[[noreturn]] void fail(const PartReader::Request& request, size_t bytesRead, int error) {
  throw Error("data_loss", "could not read expert ", request.expert, " of layer ", request.layer, " from ",
              request.file.path(), ": got ", bytesRead, " of ", paddedBytes(request), " bytes (",
              error ? strerror(error) : "the file ends there", ")");
}

}  // namespace

void PartReader::read(const Request& request) {
  if (!tryDirect(request)) readThroughBuffer(request);
  for (int i = 0; i < int(request.parts.size()); i++)
    request.place.bank->complete(request.firstPart + i, request.place.slot);
}

bool PartReader::tryDirect(const Request& request) {
  size_t alignment = request.file.alignment();
  if (request.offset % alignment) return false;
  auto address = [&](size_t i) { return request.place.bank->address(request.firstPart + int(i), request.place.slot); };
  std::vector<iovec> pieces;
  for (size_t i = 0; i < request.parts.size(); i++) {
    size_t bytes = request.parts[i].bytes(), padding = alignUp(bytes, request.padding) - bytes;
    if (!address(i) || bytes % alignment) return false;
    pieces.push_back({address(i), bytes});
    if (padding) pieces.push_back({buffer_.data(), padding});
  }
  size_t wanted = paddedBytes(request);
  File::Outcome outcome = request.file.read(call_, request.offset, pieces, wanted);
  if (outcome.bytes < wanted) fail(request, outcome.bytes, outcome.error);
  for (size_t i = 0; request.hash && i < request.parts.size(); i++) {
    request.hash->update(address(i), request.parts[i].bytes());
  }
  return true;
}

void PartReader::readThroughBuffer(const Request& request) {
  size_t alignment = request.file.alignment(), partOffset = 0;
  for (size_t i = 0; i < request.parts.size(); i++) {
    size_t partBytes = request.parts[i].bytes();
    for (size_t done = 0; done < partBytes;) {
      size_t at = request.offset + partOffset + done, lead = at % alignment;
      size_t bytes = std::min(partBytes - done, kBufferBytes - lead);
      iovec piece{buffer_.data(), alignUp(lead + bytes, alignment)};
      File::Outcome outcome = request.file.read(call_, at - lead, {&piece, 1}, lead + bytes);
      if (outcome.bytes < lead + bytes) {
        fail(request, partOffset + done + std::max(outcome.bytes, lead) - lead, outcome.error);
      }
      if (request.hash) request.hash->update(buffer_.data() + lead, bytes);
      request.place.bank->write(request.firstPart + int(i), request.place.slot, done, buffer_.data() + lead, bytes);
      done += bytes;
    }
    partOffset += alignUp(partBytes, request.padding);
  }
}

}  // namespace titan
