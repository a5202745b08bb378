#include "disk/sources.h"

#include <unistd.h>

#include "base/align.h"

namespace titan {

size_t ModelFileSource::read(const Layer& layer, int expert, int read, Arena::Place place, PartReader& reader) const {
  const Part& part = layer.parts[read];
  const Extent& extent = extents_.at(layer.index)[read];
  const File& file = *files_.at(extent.file);
  reader.read({file, extent.offset + expert * part.bytes(), read, {&part, 1}, 1, place, layer.index, expert});
  return part.bytes();
}

size_t StoreSource::read(const Layer& layer, int expert, int, Arena::Place place, PartReader& reader) const {
  const std::string& name = hashes_.at({layer.index, expert});
  File file(objectsDir_ + "/" + name.substr(0, 2) + "/" + name, usePageCache_);
  ContentHash hash;
  reader.read({file, 0, 0, layer.parts, kPageBytes, place, layer.index, expert, &hash});
  if (hash.hex() != name) {
    unlink(file.path().c_str());  // so that the next deploy sends it again
    throw Error("data_loss", "expert ", expert, " of layer ", layer.index, " is damaged in ", file.path());
  }
  return layer.expertBytes();
}

}  // namespace titan
