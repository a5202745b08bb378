// delay-line FIFO NEAR FAR [NEAR FAR...]: full-duplex Ethernet cables, each between two new tap devices, for kernels
// without netem. NEAR is a machine's end, and FAR the switch's. A frame waits until those before it have crossed the
// cable in its direction. A switch forwards the start of a burst while its end is still arriving, so a frame's own
// time on the wire, and the one-way delay, are added only on its way from the switch.
// Each line written to FIFO, "MEGABITS_PER_SECOND ONE_WAY_MICROSECONDS", sets both for all cables.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum {
  QUEUE_FRAMES = 256,      // Past this the tap's own queue fills, and then drops.
  FRAME_BYTES = 66 * 1024, // With offload, the kernel hands over up to 64 KiB of TCP at once.
  HEADER_BYTES = 66,       // Ethernet, IPv4 and TCP with timestamps, repeated in each segment.
  FRAMING_BYTES = 24,      // Preamble, checksum and the gap between frames.
};
static const int64_t SECOND_NS = 1000000000;

struct frame {
  int64_t due_ns;
  ssize_t size;
  struct {
    struct virtio_net_hdr offload;
    char ethernet[FRAME_BYTES];
  } data;
};

struct lane {
  int from, to, first, count, towards_switch;
  int64_t wire_free_ns;
  struct frame queue[QUEUE_FRAMES];
};

static double megabits = 1000, one_way_us = 0;

static int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND_NS + time.tv_nsec;
}

static int create_tap(const char *name) {
  struct ifreq request = {0};
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
  int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (tap < 0 || ioctl(tap, TUNSETIFF, &request) < 0) err(1, "cannot create %s", name);
  if (ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6) < 0) err(1, "cannot offload on %s", name);
  return tap;
}

static int64_t wire_time_ns(const struct frame *frame) {
  int64_t bytes = frame->size - (ssize_t)sizeof frame->data.offload;
  int64_t segment = frame->data.offload.gso_size;
  int64_t further_segments = segment ? (bytes - HEADER_BYTES - 1) / segment : 0;
  return (bytes + FRAMING_BYTES + further_segments * (HEADER_BYTES + FRAMING_BYTES)) * 8000 / megabits;
}

static void take_frames(struct lane *lane) {
  for (; lane->count < QUEUE_FRAMES; lane->count++) {
    struct frame *frame = &lane->queue[(lane->first + lane->count) % QUEUE_FRAMES];
    frame->size = read(lane->from, &frame->data, sizeof frame->data);
    if (frame->size <= 0) return;
    int64_t arrived_ns = now_ns();
    if (lane->wire_free_ns < arrived_ns) lane->wire_free_ns = arrived_ns;
    frame->due_ns = lane->wire_free_ns;
    lane->wire_free_ns += wire_time_ns(frame);
    if (!lane->towards_switch) frame->due_ns = lane->wire_free_ns + (int64_t)(one_way_us * 1000);
  }
}

// Returns when the next frame is due.
static int64_t deliver_frames(struct lane *lane) {
  for (; lane->count > 0; lane->count--, lane->first = (lane->first + 1) % QUEUE_FRAMES) {
    const struct frame *frame = &lane->queue[lane->first];
    if (frame->due_ns > now_ns()) return frame->due_ns;
    // A tap that is down refuses the frame, which is then lost as on an unplugged cable.
    (void)!write(lane->to, &frame->data, frame->size);
  }
  return INT64_MAX;
}

static void read_settings(int fifo) {
  char text[256] = {0};
  if (read(fifo, text, sizeof text - 1) <= 0) return;
  for (int at = 0, used; sscanf(text + at, "%lf %lf%n", &megabits, &one_way_us, &used) == 2;) at += used;
}

int main(int argc, char **argv) {
  if (argc < 4 || argc % 2) errx(2, "usage: delay-line FIFO NEAR FAR [NEAR FAR...]");
  int fifo = open(argv[1], O_RDWR | O_NONBLOCK), count = argc - 2;
  if (fifo < 0) err(1, "cannot open %s", argv[1]);
  struct lane *lanes = calloc(count, sizeof *lanes);
  struct pollfd *events = calloc(count + 1, sizeof *events);
  for (int i = 0; i < count; i++) {
    lanes[i].from = lanes[i ^ 1].to = create_tap(argv[2 + i]);
    lanes[i].towards_switch = i % 2 == 0;
  }
  events[count] = (struct pollfd){.fd = fifo, .events = POLLIN};
  prctl(PR_SET_TIMERSLACK, 1);
  for (;;) {
    int64_t wake_ns = now_ns() + SECOND_NS / 2;
    for (int i = 0; i < count; i++) {
      if (events[i].revents & POLLIN) take_frames(&lanes[i]);
      int64_t due_ns = deliver_frames(&lanes[i]);
      if (due_ns < wake_ns) wake_ns = due_ns;
      events[i] = (struct pollfd){.fd = lanes[i].from, .events = lanes[i].count < QUEUE_FRAMES ? POLLIN : 0};
    }
    int64_t wait_ns = wake_ns - now_ns();
    ppoll(events, count + 1, &(struct timespec){.tv_nsec = wait_ns > 0 ? wait_ns : 0}, NULL);
    if (events[count].revents & POLLIN) read_settings(fifo);
    // A tap also reports an error while it is down, so only one that has been deleted ends the cables.
    for (int i = 0; i < count; i++) {
      if (!(events[i].revents & POLLERR)) continue;
      if (ioctl(events[i].fd, TUNGETIFF, &(struct ifreq){0}) < 0) return 0;
      usleep(1000);
    }
  }
}
