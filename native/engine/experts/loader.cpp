#include "experts/loader.h"

#include <algorithm>

#include "base/clock.h"

namespace titan {

Loader::Loader(const LayerTable& table, Schedule& schedule, const Arena& arena, const ExpertSource& source, int readers)
    : table_(table), cache_(schedule.cache()), queue_(schedule.loads()), arena_(arena), source_(source) {
  for (int i = 0; i < readers; i++) threads_.emplace_back([this] { readLoop(); });
}

Loader::~Loader() {
  {
    std::lock_guard lock(mutex);
    stopping_ = true;
  }
  work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Loader::wake() {
  for (size_t left = std::min(queue_.waiting(), threads_.size()); left > 0; left--) work_.notify_one();
}

void Loader::readLoop() {
  PartReader reader(readCall);
  std::unique_lock lock(mutex);
  while (true) {
    work_.wait(lock, [&] { return stopping_ || queue_.hasRead(nowMs()); });
    if (stopping_) return;
    LoadQueue::Read read = queue_.startRead(nowMs());
    Arena::Place place = arena_.place(cache_.poolOf(read.key), cache_.slotOf(read.key));
    bool more = queue_.hasRead(read.startMs);
    lock.unlock();
    if (more) work_.notify_one();

    size_t bytes = 0;
    std::exception_ptr failure;
    try {
      bytes = source_.read(table_.layerOf(read.key), table_.expertOf(read.key), read.index, place, reader);
    } catch (...) {
      failure = std::current_exception();
    }

    double endMs = nowMs();
    lock.lock();
    if (queue_.endRead(read, bytes, failure, endMs)) landed.notify_all();
  }
}

}  // namespace titan
