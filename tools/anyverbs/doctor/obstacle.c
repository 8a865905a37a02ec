// SPDX-License-Identifier: BSD-2-Clause
/* Why a request led to no connection, from ICMP errors and from what the server saw. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h>

#include "exchange.h"

#define ICMP_MS 300
#define VIEW_MS 3000
#define START_SERVER "run \"anyverbs doctor --serve\" there"
#define OPEN_PORT "let UDP to port 4791 pass both ways, from any source port"

static int open_socket(const union address *peer, int type)
{
	int fd = socket(peer->any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;

	if (fd < 0)
		return -1;
	if (peer->any.sa_family == AF_INET)
		setsockopt(fd, IPPROTO_IP, IP_RECVERR, &on, sizeof(on));
	else
		setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &on, sizeof(on));
	if (!connect(fd, &peer->any, sizeof(*peer)) || errno == EINPROGRESS)
		return fd;
	close(fd);
	return -1;
}

int datagram_send(const struct sockaddr *peer)
{
	union address to = address_with_port(peer, ROCE_PORT);
	int fd = open_socket(&to, SOCK_DGRAM);

	if (fd < 0 || !send(fd, "", 0, 0))
		return fd;
	close(fd);
	return -1;
}

static uint8_t refusal_kind(const struct sock_extended_err *error)
{
	/* ICMP's three codes for "administratively prohibited" share errnos with other codes. */
	if (error->ee_errno == EACCES ||
	    (error->ee_origin == SO_EE_ORIGIN_ICMP &&
	     (error->ee_code == 9 || error->ee_code == 10 || error->ee_code == 13)))
		return REFUSAL_PROHIBITED;
	if (error->ee_errno == ECONNREFUSED)
		return REFUSAL_PORT;
	return error->ee_errno == EHOSTUNREACH ? REFUSAL_HOST : REFUSAL_NET;
}

static struct refusal read_refusal(int fd)
{
	_Alignas(struct cmsghdr) char control[256];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct refusal refusal = { .kind = REFUSAL_NONE };
	struct sock_extended_err *error;

	if (recvmsg(fd, &message, MSG_ERRQUEUE) < 0 || !message.msg_controllen)
		return refusal;
	error = (void *)CMSG_DATA((struct cmsghdr *)control);
	if (error->ee_origin == SO_EE_ORIGIN_ICMP || error->ee_origin == SO_EE_ORIGIN_ICMP6)
		refusal = (struct refusal){ .from = gid_of(SO_EE_OFFENDER(error)),
					    .kind = refusal_kind(error) };
	return refusal;
}

struct refusal datagram_refusal(int fd, int64_t deadline)
{
	if (fd < 0)
		return (struct refusal){ .kind = REFUSAL_UNSENT };
	await_fd(fd, 0, deadline);
	return read_refusal(fd);
}

enum tcp_result {
	TCP_SILENT,
	TCP_RESET,
	TCP_REFUSED_BY_ICMP,
	TCP_VIEW
};

static enum tcp_result read_view(int fd, struct view *view)
{
	int64_t deadline = now_ms() + VIEW_MS;

	for (size_t have = 0; have < sizeof(*view);) {
		ssize_t count;

		if (!await_fd(fd, POLLIN, deadline))
			return TCP_SILENT;
		count = recv(fd, (char *)view + have, sizeof(*view) - have, 0);
		if (count <= 0)
			return read_refusal(fd).kind ? TCP_REFUSED_BY_ICMP : TCP_RESET;
		have += count;
	}
	view->inability[sizeof(view->inability) - 1] = '\0';
	return memcmp(view->magic, MAGIC, sizeof(view->magic)) ? TCP_RESET : TCP_VIEW;
}

static enum tcp_result ask_server(const struct route *route, struct view *view)
{
	union address to = address_with_port(&route->peer.any, VIEW_PORT);
	int fd = open_socket(&to, SOCK_STREAM);
	enum tcp_result result;

	if (fd < 0)
		return TCP_SILENT;
	result = read_view(fd, view);
	close(fd);
	return result;
}

static bool same_gid(const union ibv_gid *a, const union ibv_gid *b)
{
	return !memcmp(a->raw, b->raw, sizeof(a->raw));
}

static bool is_own_address(const struct route *route)
{
	return same_gid(&route->source, &route->destination) ||
	       (route->peer.any.sa_family == AF_INET && route->destination.raw[12] == 127);
}

static const char *icmp_name(const struct refusal *refusal)
{
	switch (refusal->kind) {
	case REFUSAL_PORT:
		return "port unreachable";
	case REFUSAL_PROHIBITED:
		return "administratively prohibited";
	case REFUSAL_HOST:
		return "host unreachable";
	default:
		return "network unreachable";
	}
}

static void report_firewall(const char *way, const struct refusal *refusal, const char *evidence)
{
	if (refusal->kind == REFUSAL_NONE)
		finding(LEVEL_FAILURE, "firewall", OPEN_PORT,
			"a firewall drops UDP port 4791 on the way %s: %s", way, evidence);
	else if (refusal->kind == REFUSAL_UNSENT)
		finding(LEVEL_FAILURE, "firewall", OPEN_PORT,
			"the sender's own firewall stops UDP port 4791 on the way %s: %s", way,
			evidence);
	else
		finding(LEVEL_FAILURE, "firewall", OPEN_PORT,
			"a firewall at %s rejects UDP port 4791 on the way %s, with ICMP's \"%s\": "
			"%s",
			anyverbs_gid_text(&refusal->from).text, way, icmp_name(refusal), evidence);
}

static void explain_with_view(const struct attempt *attempt, const struct refusal *refusal,
			      const struct view *view)
{
	const struct route *route = attempt->route;
	const struct request *arrived = NULL;

	for (int i = 0; i < REMEMBERED_REQUESTS; i++)
		if (view->requests[i].token == attempt->token)
			arrived = &view->requests[i];
	if (!same_gid(&view->client, &route->source) ||
	    !same_gid(&view->server, &route->destination))
		finding(LEVEL_FAILURE, "firewall", "route between the hosts, or use a tunnel",
			"NAT is in the way, and RoCE's checksum covers the addresses: what goes "
			"from %s to %s arrives as from %s to %s",
			anyverbs_gid_text(&route->source).text,
			anyverbs_gid_text(&route->destination).text,
			anyverbs_gid_text(&view->client).text,
			anyverbs_gid_text(&view->server).text);
	else if (view->inability[0])
		finding(LEVEL_FAILURE, "peer", "run \"anyverbs doctor\" there",
			"the server runs, but cannot answer this host: %s", view->inability);
	else if (arrived)
		report_firewall("back", &arrived->refusal,
				"the server had the request, and its answer did not arrive");
	else
		report_firewall("there", refusal,
				"the server answers over TCP, and never had the request");
}

static void explain_without_view(const struct attempt *attempt, const struct refusal *refusal,
				 enum tcp_result tcp)
{
	bool by_peer = same_gid(&refusal->from, &attempt->route->destination);

	if (refusal->kind == REFUSAL_PORT && by_peer && tcp != TCP_REFUSED_BY_ICMP)
		finding(LEVEL_WARNING, "peer", START_SERVER,
			"no data was moved: the host answers that its UDP port 4791 is closed, so "
			"nothing uses RoCE there now, or its firewall rejects that port");
	else if (refusal->kind == REFUSAL_PORT || refusal->kind == REFUSAL_PROHIBITED)
		report_firewall("there", refusal, "no server answers over TCP either");
	else if (refusal->kind)
		finding(LEVEL_FAILURE, "peer",
			"check the address, the host and the router's routes",
			"the router %s cannot deliver to it, and answers with ICMP's \"%s\"",
			anyverbs_gid_text(&refusal->from).text, icmp_name(refusal));
	else if (tcp == TCP_SILENT)
		finding(LEVEL_FAILURE, "peer", "check the address and the host; " OPEN_PORT,
			"silence: a connection request, a datagram and TCP all got no answer, so "
			"the host is down or a firewall drops them (%s)",
			attempt->reason);
	else
		finding(LEVEL_FAILURE, "peer", START_SERVER "; " OPEN_PORT,
			"silence on UDP port 4791, though TCP is refused: nobody serves, and a "
			"firewall drops that port or no connection manager has it (%s)",
			attempt->reason);
}

void explain_attempt(const struct attempt *attempt)
{
	const struct route *route = attempt->route;
	bool own = is_own_address(route);
	/* A rejection has taken longer than an ICMP error would. */
	struct refusal refusal = datagram_refusal(
		attempt->datagram, own || attempt->no_listener ? 0 : attempt->deadline);
	struct view view;
	enum tcp_result tcp;

	/* A recent run may have used up the ICMP errors that the first could have had. */
	if (!own && !refusal.kind && !attempt->no_listener) {
		send(attempt->datagram, "", 0, 0);
		refusal = datagram_refusal(attempt->datagram, now_ms() + ICMP_MS);
	}
	if (own) {
		finding(LEVEL_NOTE, "peer", "", "it is this host, and no data was moved: %s",
			attempt->no_listener ? "nobody serves here" : attempt->reason);
	} else if (refusal.kind == REFUSAL_HOST && same_gid(&refusal.from, &route->source)) {
		finding(LEVEL_FAILURE, "peer",
			"check the address, the host and the cable; see \"ip neighbour\"",
			"the neighbour did not resolve: nobody on the link answers for this "
			"address, or for the router that leads to it");
	} else if (attempt->no_listener && (!refusal.kind || !attempt->roce)) {
		finding(LEVEL_WARNING, "peer", START_SERVER,
			"no data was moved: its connection manager answers, but nobody serves");
	} else if (refusal.kind == REFUSAL_UNSENT) {
		report_firewall("there", &refusal, "this host cannot send a datagram");
	} else if (!attempt->roce && (!refusal.kind || refusal.kind == REFUSAL_PORT)) {
		finding(LEVEL_FAILURE, "peer", "", "%s", attempt->reason);
	} else if ((tcp = ask_server(route, &view)) == TCP_VIEW) {
		explain_with_view(attempt, &refusal, &view);
	} else {
		explain_without_view(attempt, &refusal, tcp);
	}
}
