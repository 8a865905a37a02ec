// SPDX-License-Identifier: BSD-2-Clause
#include <time.h>

#include <linux/errqueue.h>

#include "providers/soft/roce/icmp.h"
#include "providers/soft/roce/probe.h"
#include "providers/soft/roce/roce.h"
#include "providers/soft/roce/socket.h"
#include "util/cancel.h"

#define ERRORS_PER_READ 256

static union ibv_gid gid_of(const union inet_address *address)
{
	union ibv_gid gid;

	if (address->any.sa_family == AF_INET)
		gid_set_ipv4(&gid, &address->v4.sin_addr);
	else
		memcpy(&gid, &address->v6.sin6_addr, sizeof(gid));
	return gid;
}

/* The error may have lain there for long, if the process was stopped. */
static uint64_t arrival_time(const void *data)
{
	uint64_t now = clock_now();
	struct timespec stamp, real;
	int64_t age;

	memcpy(&stamp, data, sizeof(stamp));
	clock_gettime(CLOCK_REALTIME, &real);
	age = (real.tv_sec - stamp.tv_sec) * (int64_t)SECOND + real.tv_nsec - stamp.tv_nsec;
	return age > 0 && (uint64_t)age < now ? now - age : now;
}

/* Returns false for an error that a send has already returned. */
static bool parse_error(struct msghdr *message, struct icmp_error *icmp)
{
	struct {
		struct sock_extended_err error;
		union inet_address sender;
	} report = { 0 };
	uint64_t arrived = clock_now();

	for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
		if (at->cmsg_level == SOL_SOCKET)
			arrived = arrival_time(CMSG_DATA(at));
		else
			memcpy(&report, CMSG_DATA(at),
			       min(at->cmsg_len - CMSG_LEN(0), sizeof(report)));
	}
	*icmp = (struct icmp_error){ .arrived = arrived,
				     .sender = gid_of(&report.sender),
				     .error = (int)report.error.ee_errno,
				     .mtu = report.error.ee_info,
				     .type = report.error.ee_type,
				     .code = report.error.ee_code };
	return report.error.ee_origin == SO_EE_ORIGIN_ICMP ||
	       report.error.ee_origin == SO_EE_ORIGIN_ICMP6;
}

/* @bth is of the packet that went to @to, or zeros if the error does not quote that much. */
static void take_error(struct roce_lane *lane, const union inet_address *to,
		       const struct icmp_error *icmp, const uint8_t *bth)
{
	union ibv_gid remote = gid_of(to);
	struct remote_host *host = host_find(&lane->tx.hosts, &remote, to->v6.sin6_scope_id);

	if (icmp->error != EMSGSIZE)
		roce_report_unreachable(lane, &remote, to->v6.sin6_scope_id, icmp->error,
					icmp->arrived);
	if (!host)
		return;
	host->icmp = *icmp;
	if (icmp->error == ECONNREFUSED)
		closed_port_take_refusal(lane, host, bth);
}

bool icmp_read_errors(struct roce_lane *lane, int fd)
{
	bool found = false;
	int pending;

	/* First, since the kernel keeps one pending for as long as the queue has more. */
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &pending, &(socklen_t){ sizeof(pending) });
	for (int i = 0; i < ERRORS_PER_READ; i++) {
		_Alignas(struct cmsghdr) char control[128];
		uint8_t bth[BTH_BYTES] = { 0 };
		struct iovec data = { bth, sizeof(bth) };
		union inet_address to = { .v6 = { 0 } };
		struct msghdr message = { .msg_name = &to,
					  .msg_namelen = sizeof(to),
					  .msg_iov = &data,
					  .msg_iovlen = 1,
					  .msg_control = control,
					  .msg_controllen = sizeof(control) };
		struct icmp_error icmp;

		if (NOCANCEL(recvmsg(fd, &message, MSG_ERRQUEUE)) < 0)
			break;
		if (parse_error(&message, &icmp)) {
			take_error(lane, &to, &icmp, bth);
			found = true;
		}
	}
	return found;
}
