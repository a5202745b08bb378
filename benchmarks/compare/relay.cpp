// relay SPIN: a switch and its cables as a TCP relay on loopback, for machines that cannot make the test network.
// Each machine has a full-duplex cable, which all its connections share. Machine N dials from 127.0.0.N, and the
// coordinator is 1. With SPIN 1 it never sleeps, which keeps it exact to microseconds.
// It answers each line of its input with a line, and ends with its input:
//
//   link MEGABITS_PER_SECOND ONE_WAY_MICROSECONDS
//   open PORT N   gives a new port that leads to that one of machine N
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <deque>
#include <list>
#include <vector>

namespace {

/// A TCP segment's payload, and what Ethernet, IP and TCP add to it.
constexpr int kSegmentBytes = 1448, kOverheadBytes = 90;
/// One read is at most this long on the wire, and a wire this far behind takes no more.
constexpr double kPieceUs = 100, kBacklogUs = 1000;
constexpr size_t kMaxPieces = 256;

double megabits = 1000, oneWayUs = 400, sendsFreeUs[256], receivesFreeUs[256];

double nowUs() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Piece {
  double dueUs;
  /// Empty for the end of the stream.
  std::vector<char> bytes;
  size_t sent = 0;
};

struct Flow {
  int from, to;
  /// The machines at the two ends.
  uint8_t sender, receiver;
  bool ended = false;
  std::deque<Piece> queue;

  bool hasRoom() const { return !ended && queue.size() < kMaxPieces; }
  bool done() const { return ended && queue.empty(); }

  void take() {
    static char buffer[1 << 18];
    ssize_t size = read(from, buffer, std::clamp<size_t>(kPieceUs * megabits / 8, kSegmentBytes, sizeof buffer));
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) ended = true, size = 0;
    double bits = 8.0 * (size + kOverheadBytes * ((size + kSegmentBytes - 1) / kSegmentBytes));
    // The switch forwards the start of a piece while its end is still arriving.
    double startUs = std::max(sendsFreeUs[sender], nowUs());
    sendsFreeUs[sender] = startUs + bits / megabits;
    receivesFreeUs[receiver] = std::max(receivesFreeUs[receiver], startUs) + bits / megabits;
    queue.push_back({receivesFreeUs[receiver] + oneWayUs, {buffer, buffer + size}});
  }

  void deliver() {
    for (; !queue.empty() && queue.front().dueUs <= nowUs(); queue.pop_front()) {
      Piece& piece = queue.front();
      ssize_t size = 0;
      if (piece.bytes.empty()) shutdown(to, SHUT_WR);
      else size = write(to, &piece.bytes[piece.sent], piece.bytes.size() - piece.sent);
      if (size < 0 ? errno == EAGAIN : (piece.sent += size) < piece.bytes.size()) return;
    }
  }
};

struct Door {
  int socket, target;
  uint8_t machine;
};

std::vector<Door> doors;
std::list<Flow> flows;

sockaddr_in loopback(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

int openDoor(int target, uint8_t machine) {
  sockaddr_in address = loopback(0);
  socklen_t size = sizeof address;
  int door = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(door, (sockaddr*)&address, size) || listen(door, 64)) perror("relay"), _exit(1);
  getsockname(door, (sockaddr*)&address, &size);
  doors.push_back({door, target, machine});
  return ntohs(address.sin_port);
}

void admit(const Door& door) {
  sockaddr_in address = loopback(door.target), source;
  socklen_t size = sizeof source;
  int near = accept(door.socket, (sockaddr*)&source, &size), far = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  if (connect(far, (sockaddr*)&address, sizeof address)) return void((close(near), close(far)));
  for (int end : {near, far}) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), fcntl(end, F_SETFL, O_NONBLOCK);
  uint8_t dialler = ntohl(source.sin_addr.s_addr);
  flows.push_back({near, far, dialler, door.machine});
  flows.push_back({dup(far), dup(near), door.machine, dialler});
}

void obey() {
  char line[128] = {};
  int port = 0, machine = 0;
  if (read(0, line, sizeof line - 1) <= 0) _exit(0);
  if (sscanf(line, "open %d %d", &port, &machine) == 2) port = openDoor(port, machine);
  sscanf(line, "link %lf %lf", &megabits, &oneWayUs);
  dprintf(1, "%d\n", port);
}

}  // namespace

int main(int, char** argv) {
  signal(SIGPIPE, SIG_IGN);
  prctl(PR_SET_TIMERSLACK, 1);
  bool spin = argv[1][0] == '1';
  // Where cores are few, it must not wait for one. Without root this fails, and does no harm.
  if (sched_param urgent{50}; !spin) sched_setscheduler(0, SCHED_FIFO, &urgent);
  for (std::vector<pollfd> events;; events.clear()) {
    flows.remove_if([](Flow& flow) { return flow.deliver(), flow.done() && (close(flow.from), close(flow.to), true); });
    double now = nowUs(), wakeUs = spin ? now : now + 5e5;
    for (const Flow& flow : flows) {
      double openUs = std::max(sendsFreeUs[flow.sender], receivesFreeUs[flow.receiver]) - kBacklogUs;
      events.push_back({flow.hasRoom() && openUs <= now ? flow.from : -1, POLLIN, 0});
      if (openUs > now) wakeUs = std::min(wakeUs, openUs);
      // A piece that is overdue waits for room in its socket.
      if (!flow.queue.empty()) wakeUs = std::min(wakeUs, std::max(flow.queue.front().dueUs, now + 10));
    }
    for (const Door& door : doors) events.push_back({door.socket, POLLIN, 0});
    events.push_back({0, POLLIN, 0});
    timespec wait{0, long(1000 * (wakeUs - now))};
    if (ppoll(events.data(), events.size(), &wait, nullptr) <= 0) continue;
    auto event = events.begin();
    for (Flow& flow : flows) {
      if ((event++)->revents) flow.take();
    }
    for (const Door& door : doors) {
      if ((event++)->revents) admit(door);
    }
    if (event->revents) obey();
  }
}
