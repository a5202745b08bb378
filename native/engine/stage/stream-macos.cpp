#include "stage/stored-model.h"

namespace titan {

FILE* openStream(StoredModelReader& reader) {
  auto read = [](void* self, char* data, int bytes) {
    return int(static_cast<StoredModelReader*>(self)->read(data, size_t(bytes)));
  };
  auto seek = [](void* self, fpos_t offset, int whence) {
    return fpos_t(static_cast<StoredModelReader*>(self)->seek(offset, whence));
  };
  return funopen(&reader, read, nullptr, seek, nullptr);
}

}  // namespace titan
