#include "stage/stored-model.h"

namespace titan {

FILE* openStream(StoredModelReader& reader) {
  cookie_io_functions_t calls{};
  calls.read = [](void* self, char* data, size_t bytes) {
    return ssize_t(static_cast<StoredModelReader*>(self)->read(data, bytes));
  };
  calls.seek = [](void* self, off64_t* offset, int whence) {
    *offset = static_cast<StoredModelReader*>(self)->seek(*offset, whence);
    return *offset < 0 ? -1 : 0;
  };
  return fopencookie(&reader, "r", calls);
}

}  // namespace titan
