#include "base/memory-macos.h"

#include <mach/mach.h>

#include "base/error.h"

namespace titan {

uint64_t availableBytesOnMacos() {
  // Each call for the port would add a reference to it.
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  kern_return_t status = host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count);
  if (status != KERN_SUCCESS) throw Error("internal", "macOS did not say how much memory is free: error ", status);
  // Speculative pages are counted both as free and as file-backed.
  uint64_t available = uint64_t{pages.free_count} + pages.purgeable_count + pages.external_page_count;
  return (available - pages.speculative_count) * vm_kernel_page_size;
}

}  // namespace titan
