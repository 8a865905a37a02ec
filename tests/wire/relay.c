// SPDX-License-Identifier: BSD-2-Clause
/*
 * A bad cable between the tun devices left0 and right0, which it makes.
 *
 *   relay LOSE REPEAT DELAY CORRUPT FORGE
 *
 * Each is a chance in 1000 for a RoCE packet over IPv4. A forged packet is changed, and then given
 * a right ICRC. On SIGTERM it reports, and fails if it never did what was asked, or if a packet's
 * ICRC did not fit the header that the kernel really sent.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "providers/soft/format/roce_packet.h"

enum impairment {
	LOSE,
	REPEAT,
	DELAY,
	CORRUPT,
	FORGE,
	IMPAIRMENTS
};

struct datagram {
	struct iphdr ip;
	struct udphdr udp;
	uint8_t roce[9000];
};

static long chances[IMPAIRMENTS], done[IMPAIRMENTS], packets, segments, wrong;
static volatile sig_atomic_t ended;

static void end(int number)
{
	ended = 1;
}

static int tun_new(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request))
		err(1, "cannot make %s", name);
	return fd;
}

static bool happens(enum impairment impairment)
{
	bool now = random() % 1000 < chances[impairment];

	done[impairment] += now;
	return now;
}

static void deliver(int fd, const struct datagram *datagram, ssize_t size)
{
	/* The device may not be up yet. */
	if (write(fd, datagram, size) < 0 && errno != EIO)
		err(1, "write");
}

static void damage(struct datagram *datagram, size_t size)
{
	struct ip_udp ip = { .source.raw = { [10] = 0xff, 0xff },
			     .destination.raw = { [10] = 0xff, 0xff },
			     .source_port = ntohs(datagram->udp.source) };
	uint16_t id = ntohs(datagram->ip.id);

	memcpy(&ip.source.raw[12], &datagram->ip.saddr, 4);
	memcpy(&ip.destination.raw[12], &datagram->ip.daddr, 4);
	packets++;
	segments += id > 0;
	wrong += icrc_check(&ip, id, datagram->roce, size) != id ||
		 ntohs(datagram->ip.frag_off) != IP_DF;
	/* Without UDP's checksum, only the ICRC can tell. */
	datagram->udp.check = 0;
	if (happens(FORGE)) {
		datagram->roce[random() % (size < 48 ? size : 48)] ^= 1 << random() % 8;
		if (random() % 4 == 0)
			datagram->roce[0] = (datagram->roce[0] & 0xe0) | random() % 32;
		icrc_write(&ip, id, datagram->roce, size);
	}
	if (happens(CORRUPT))
		datagram->roce[random() % size] ^= 1 << random() % 8;
}

static void carry(int from, int to)
{
	static struct datagram datagram, late;
	ssize_t size, late_size = 0;

	for (int i = 0; i < 64 && (size = read(from, &datagram, sizeof(datagram))) > 0; i++) {
		if (datagram.ip.version != 4 || datagram.ip.protocol != IPPROTO_UDP ||
		    ntohs(datagram.udp.dest) != ROCE_PORT) {
			deliver(to, &datagram, size);
			continue;
		}
		damage(&datagram, size - offsetof(struct datagram, roce));
		if (happens(LOSE))
			continue;
		if (!late_size && happens(DELAY)) {
			memcpy(&late, &datagram, size);
			late_size = size;
			continue;
		}
		deliver(to, &datagram, size);
		if (happens(REPEAT))
			deliver(to, &datagram, size);
	}
	if (late_size)
		deliver(to, &late, late_size);
}

int main(int argc, char **argv)
{
	struct pollfd ends[2];
	bool idle = false;

	if (argc != 1 + IMPAIRMENTS)
		errx(2, "usage: relay LOSE REPEAT DELAY CORRUPT FORGE");
	for (int i = 0; i < IMPAIRMENTS; i++)
		chances[i] = strtol(argv[1 + i], NULL, 10);
	signal(SIGTERM, end);
	ends[0] = (struct pollfd){ .fd = tun_new("left0"), .events = POLLIN };
	ends[1] = (struct pollfd){ .fd = tun_new("right0"), .events = POLLIN };
	while (!ended) {
		poll(ends, 2, 100);
		carry(ends[0].fd, ends[1].fd);
		carry(ends[1].fd, ends[0].fd);
	}
	printf("relay: %ld packets, %ld of them later segments, %ld with a wrong ICRC; lost %ld, "
	       "repeated %ld, delayed %ld, corrupted %ld, forged %ld\n",
	       packets, segments, wrong, done[LOSE], done[REPEAT], done[DELAY], done[CORRUPT],
	       done[FORGE]);
	for (int i = 0; i < IMPAIRMENTS; i++)
		idle |= chances[i] && !done[i];
	return idle || wrong || !packets;
}
