// SPDX-License-Identifier: BSD-2-Clause
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "providers/soft/faults/faults.h"
#include "providers/soft/os/neighbour.h"
#include "providers/soft/roce/silence.h"

/* A host sends another about one error a second, so one from just before the silence counts. */
#define ICMP_RATE_LIMIT SECOND
/* No path_mtu makes packets shorter than this. */
#define SHORT_PAYLOAD 256

/* Returns true, for the functions below, which return whether they know the cause. */
static ANYVERBS_PRINTF(2, 3) bool say(struct anyverbs_text *cause, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause->text, sizeof(cause->text), format, arguments);
	va_end(arguments);
	return true;
}

static const struct send_wqe *oldest_request(const struct roce_qp *state)
{
	return send_wqe_at(&state->qp->sq, state->qp->sq.done);
}

/* Of the oldest packet that is not acknowledged, or of the response that it asks for. */
static uint32_t oldest_payload(const struct roce_qp *state)
{
	const struct send_wqe *wqe = oldest_request(state);
	uint32_t mtu = mtu_bytes(state->requester.mtu);

	if (wqe->opcode == IBV_WR_FLUSH)
		return 0;
	return min(wqe->length - psn_distance(wqe->psn, state->requester.oldest) * mtu, mtu);
}

/* An empty write with a PSN that has been used: the responder only acknowledges it again. */
void silence_investigate(struct roce_qp *state)
{
	const struct qp *qp = state->qp;
	const struct roce_packet packet = { .transport = qp->type,
					    .opcode = IBV_WR_RDMA_WRITE,
					    .flags = PACKET_ONLY,
					    .ack_request = true,
					    .qp_num = qp->qpc.dest_qp_num,
					    .psn = psn_add(state->requester.oldest, -1),
					    .srq_num = oldest_request(state)->remote.srq_num };
	struct route route =
		route_of(qp_hca(qp), &qp->path,
			 qp->type == IBV_QPT_XRC_SEND ? packet.srq_num : packet.qp_num);

	/* Late, since until its RTR the peer may yet choose that very PSN by mistake. */
	if (qp->requester.retry.tries + 1 >= qp->requester.retry.retry_cnt &&
	    oldest_payload(state) > SHORT_PAYLOAD && !state->requester.wrong_psn)
		tx_add(state->lane, &route, &packet);
}

static bool blame_interface(uint32_t ifindex, struct anyverbs_text *cause)
{
	char name[IF_NAMESIZE];

	return interface_is_down(ifindex, name) && say(cause, "the link of %s is down", name);
}

static bool blame_source(const struct gid_entry *source, struct anyverbs_text *cause)
{
	if (gid_is_loopback(&source->gid))
		return say(cause,
			   "our source GID is %s, a loopback address, which no other host can "
			   "answer; choose another sgid_index",
			   anyverbs_gid_text(&source->gid).text);
	return source->gone_at &&
	       (blame_interface(source->ifindex, cause) ||
		say(cause, "our source address %s is no longer one of this host's",
		    anyverbs_gid_text(&source->gid).text));
}

static bool blame_first_hop(struct remote_host *host, const struct route *route,
			    struct anyverbs_text *cause)
{
	const union ibv_gid *to = &route->ip.destination;
	bool ipv4 = gid_is_ipv4(to);
	size_t start = ipv4 ? 12 : 0;
	union ibv_gid neighbour = *to;
	struct next_hop hop;

	if (!next_hop_find(ipv4 ? AF_INET : AF_INET6, route->ip.source.raw + start, to->raw + start,
			   host_interface_for(host, route), &hop))
		return blame_interface(route->ifindex, cause);
	memcpy(neighbour.raw + start, hop.address, sizeof(neighbour) - start);
	return blame_interface(hop.ifindex, cause) ||
	       (hop.unresolved &&
		say(cause, "the neighbour %s is unresolved: %s does not answer %s",
		    anyverbs_gid_text(&neighbour).text,
		    gid_equal(&neighbour, to) ? "it" : "that router",
		    ipv4 ? "ARP" : "neighbour discovery"));
}

static const char *meaning_of(const struct icmp_error *icmp, bool ipv4)
{
	if (icmp->error == ECONNREFUSED)
		return "port unreachable: UDP port 4791 is closed there, so the peer's process has "
		       "ended or its QP has not reached RTR";
	if (icmp->type == (ipv4 ? ICMP_TIME_EXCEEDED : ICMP6_TIME_EXCEEDED))
		return "time exceeded: the route has a loop, or more hops than its limit";
	if (icmp->error == EACCES || (ipv4 && icmp->type == ICMP_DEST_UNREACH &&
				      (icmp->code == ICMP_NET_ANO || icmp->code == ICMP_HOST_ANO ||
				       icmp->code == ICMP_PKT_FILTERED)))
		return "administratively prohibited: its rules must let UDP port 4791 through";
	if (icmp->error == ENETUNREACH)
		return "network unreachable: it has no route";
	return icmp->error == EHOSTUNREACH ? "host unreachable" : strerror(icmp->error);
}

static bool blame_icmp(const struct remote_host *host, uint64_t since, struct anyverbs_text *cause)
{
	const struct icmp_error *icmp = &host->icmp;

	if (icmp->arrived <= since)
		return false;
	if (icmp->error == EMSGSIZE)
		return say(cause,
			   "%s sent ICMP fragmentation needed, for an MTU of %u, and fragments do "
			   "not get through; lower path_mtu",
			   anyverbs_gid_text(&icmp->sender).text, icmp->mtu);
	return say(cause, "%s sent ICMP %s", anyverbs_gid_text(&icmp->sender).text,
		   meaning_of(icmp, gid_is_ipv4(&host->gid)));
}

static bool blame_host(const struct roce_qp *state, const struct remote_host *host, uint64_t since,
		       struct anyverbs_text *cause)
{
	if (host && host->send_error)
		return say(cause, "this host cannot send: %s",
			   host->send_error == ENOBUFS ? "the interface's queue is full"
						       : strerror(host->send_error));
	return host && blame_icmp(host, max(since, state->requester.flow.peer->heard_at), cause);
}

struct anyverbs_text silence_cause(const struct roce_qp *state, uint64_t now)
{
	const struct roce_requester *out = &state->requester;
	const struct qp *qp = state->qp;
	const struct retry *retry = &qp->requester.retry;
	struct route route = route_of(qp_hca(qp), &qp->path, 0);
	struct remote_host *host =
		host_find(&state->lane->tx.hosts, &route.ip.destination, route.ifindex);
	uint64_t attempt = now - out->attempt_at;
	uint64_t since = now - min(attempt * (retry->tries + 1) + ICMP_RATE_LIMIT, now);
	struct anyverbs_text cause = { "" };

	if (retry->tries < retry->retry_cnt)
		return cause;
	if (faults_block_traffic(qp_hca(qp)))
		return retry_cause(RESPONSE_PORT_DOWN, 0);
	if (out->wrong_psn)
		return retry_cause(out->wrong_psn, out->oldest);
	if (blame_source(path_source(qp_hca(qp), &qp->path), &cause) ||
	    blame_first_hop(host, &route, &cause) || blame_host(state, host, since, &cause))
		return cause;
	if (out->answered_at + 2 * attempt > now && oldest_payload(state) > SHORT_PAYLOAD)
		say(&cause,
		    "short packets pass, and those with %u bytes of data vanish: a link on the way "
		    "has a smaller MTU and does not say so; lower path_mtu",
		    oldest_payload(state));
	else
		say(&cause, "nothing came back; that QP is gone or not ready, or the network or a "
			    "firewall drops UDP port 4791");
	return cause;
}
