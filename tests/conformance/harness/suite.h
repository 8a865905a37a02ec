/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a test works with: two ends, and buffers, QPs and work requests at either.
 *
 * The near end is always in the test's process, so a test may use plain verbs on it. Pointers to
 * the far end's objects and memory may only be handed back to the helpers here, or to REMOTE().
 * Helpers fail the test when something goes wrong, except those named try_*.
 */
#ifndef CONFORMANCE_SUITE_H
#define CONFORMANCE_SUITE_H

#include <infiniband/verbs.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"
#include "remote.h"

enum memory_kind {
	MEMORY_HEAP,
	MEMORY_STACK,
	MEMORY_UNALIGNED,
	MEMORY_MEMFD,
	MEMORY_SHARED,
	MEMORY_FILE,
	MEMORY_PRIVATE_FILE,
	MEMORY_KINDS,
};

extern const char *const memory_names[];

struct options {
	char device[IBV_SYSFS_NAME_MAX];
	int port;
	int gid_index;
	enum {
		FAR_CONTEXT,
		FAR_SAME,
		FAR_PROCESS
	} far_mode;
	const char *wrapper;
	struct sockaddr_storage cm_address;
	bool post_wr;
	bool poll_ex;
	enum memory_kind memory;
	int patience_ms;
	int jobs;
	bool pin_skips;
	bool verbose;
};

extern struct options options;

/* Ends (end.c) */

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	union ibv_gid gid;
	int gid_index;
};

/* Tests use two; the random walk uses more. */
#define MAX_ENDS 8
extern struct end ends[MAX_ENDS];

#define near (&ends[0])
#define far (&ends[1])
#define end_of(handle) (&ends[(handle).side])

bool is_iwarp(void);
struct ibv_context *context_open(void);
struct ibv_device_attr_ex extended_attributes(void);

/* In the order of their destruction. */
enum object_kind {
	OBJECT_CM_ID,
	OBJECT_CM_CHANNEL,
	OBJECT_MW,
	OBJECT_QP,
	OBJECT_AH,
	OBJECT_SRQ,
	OBJECT_MR,
	OBJECT_DM,
	OBJECT_CQ,
	OBJECT_CHANNEL,
	OBJECT_XRCD,
	OBJECT_PARENT_DOMAIN,
	OBJECT_PD,
	OBJECT_TD,
	OBJECT_MEMORY,
	OBJECT_KINDS,
};

/* clang-format off */
#define KIND_OF(object) _Generic(object,				\
	struct ibv_mw *: OBJECT_MW, struct ibv_qp *: OBJECT_QP,		\
	struct ibv_ah *: OBJECT_AH, struct ibv_srq *: OBJECT_SRQ,	\
	struct ibv_mr *: OBJECT_MR, struct ibv_dm *: OBJECT_DM,		\
	struct ibv_cq *: OBJECT_CQ, struct ibv_cq_ex *: OBJECT_CQ,	\
	struct ibv_comp_channel *: OBJECT_CHANNEL,			\
	struct ibv_xrcd *: OBJECT_XRCD, struct ibv_pd *: OBJECT_PD,	\
	struct ibv_td *: OBJECT_TD)
/* clang-format on */

/* The object that @call makes in this process must exist, and is destroyed after the test. */
#define KEEP(call) ((__typeof__(call))keep(KIND_OF(call), MUST(call)))
/* The same, but the test skips if the device answers that it lacks @capability. */
#define KEEP_OR_SKIP(capability, call)                               \
	({                                                           \
		__auto_type attempt = (call);                        \
		need(capability, attempt || !is_unsupported(errno)); \
		KEEP(attempt);                                       \
	})

bool is_unsupported(int error);
void *keep(enum object_kind kind, void *object);
/* Destroys a kept object early. Returns what its verb returns. */
int try_destroy(struct end *end, void *object);
struct ibv_pd *pd_new(struct end *end);

/* Buffers (memory.c) */

#define GRH_SIZE 40
#define BLANK 0xee

/* Registered memory, or a part of it. The bytes on both sides are checked after the test. */
struct buffer {
	int side;
	struct allocation *allocation;
	struct ibv_mr *mr;
	uint8_t *data;
	uint64_t address;
	size_t length;
	uint32_t lkey;
	uint32_t rkey;
};

/* Local write, and every remote right that the device has. */
unsigned int full_access(void);
/* Creates a file that any user may open, and leaves its name in @path. */
int temporary_file(char path[PATH_MAX]);
/* Memory that is not registered yet. Every byte of new memory is BLANK. */
struct buffer memory_new(struct end *end, size_t length, enum memory_kind kind);
struct buffer registered(struct buffer memory, struct ibv_pd *pd, unsigned int access);
/* In the end's own PD, with @iova as the address of its first byte. */
struct buffer registered_as(struct buffer memory, uint64_t iova, unsigned int access);
/* Describes @memory as reached through @mr at @address. Call it at the memory's own end. */
struct buffer through(struct buffer memory, struct ibv_mr *mr, uint64_t address);
struct buffer buffer_new(struct end *end, size_t length);
struct buffer buffer_filled(struct end *end, size_t length, unsigned int seed);
struct buffer slice(struct buffer buffer, size_t offset, size_t length);
/* Room to receive @length bytes, with the header of a datagram; and those bytes alone. */
struct buffer inbox_new(struct end *end, size_t length);
struct buffer payload(struct buffer inbox);
size_t header_size(void);
/* Eight aligned bytes. */
struct buffer word_new(struct end *end, uint64_t value);
uint64_t word_at(struct buffer buffer);

uint8_t pattern_byte(unsigned int seed, size_t offset);
/* Writes the pattern of @seed; seed 0 is all BLANK. */
void fill(struct buffer buffer, unsigned int seed);
/* Whether @buffer holds the pattern of @seed from its byte @offset on. */
bool holds(struct buffer buffer, unsigned int seed, size_t offset);
void expect_part(struct buffer buffer, unsigned int seed, size_t offset);
uint64_t digest(struct buffer buffer);
/* Copies at most 64 bytes out. */
void peek(struct buffer buffer, void *copy);

#define expect_part(...) MARKED(expect_part(__VA_ARGS__))
#define expect_pattern(buffer, seed) expect_part(buffer, seed, 0)
#define expect_blank(buffer) expect_part(buffer, 0, 0)

/* Queue pairs (qp.c) */

#define QKEY 0x1badcafe
#define RNR_FOREVER 7

/* How the next QP is made and connected. A test changes what it is about. */
struct plan {
	struct ibv_qp_cap cap;
	int cq_size;
	int comp_vector;
	struct ibv_pd *cq_parent_domain;
	bool signal_all;
	bool with_channel;
	bool with_srq;
	bool post_wr;
	/* Operations beyond the usual ones, and the capability that they make up. */
	uint64_t more_send_ops;
	const char *more_capability;
	/* Objects of the QP's end to use instead of new ones. */
	struct ibv_pd *pd;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct ibv_xrcd *xrcd;

	unsigned int access;
	enum ibv_mtu mtu;
	uint32_t send_psn;
	uint32_t recv_psn;
	uint8_t timeout;
	uint8_t retry_count;
	uint8_t rnr_retry;
	uint8_t rnr_timer;
	uint8_t reads;
};

extern _Thread_local struct plan plan;

/* With XRC, the near end's QPs send, and the far end's receive into an SRQ. */
struct qp {
	int side;
	struct ibv_qp *ibv;
	uint32_t number;
	struct ibv_qp_cap cap;
	bool post_wr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	uint32_t srq_number;
	/* Where datagrams and XRC requests go. */
	struct ibv_ah *ah;
	uint32_t peer_number;
	uint32_t peer_srq_number;
};

enum ibv_qp_type qp_type(void);
size_t mtu_bytes(void);
struct ibv_ah_attr path_between(const struct end *from, const struct end *to);
struct ibv_ah *ah_new(struct end *end, struct ibv_ah_attr path);
struct ibv_cq *cq_new(struct end *end, struct plan how, struct ibv_comp_channel *channel);
struct ibv_xrcd *xrcd_new(struct end *end, int fd);
/* With @xrcd it is an XRC SRQ, which completes to @cq. */
struct ibv_srq *srq_new(struct end *end, struct plan how, struct ibv_pd *pd, struct ibv_xrcd *xrcd,
			struct ibv_cq *cq);
struct qp qp_new(struct end *end);
/* Fills in what the step into @state requires, and returns the mask. */
int qp_step_attributes(const struct qp *qp, const struct qp *peer, enum ibv_qp_state state,
		       struct ibv_qp_attr *attr);
/* Takes @qp through INIT and RTR, from wherever it is, up to @state. */
void qp_advance(struct qp *qp, const struct qp *peer, enum ibv_qp_state state);
void qp_connect(struct qp *a, struct qp *b);
/* Makes @a at the near end and @b at the far end, and connects them. */
void connect_pair(struct qp *a, struct qp *b);
int try_modify(struct end *end, struct ibv_qp *qp, struct ibv_qp_attr attr, int mask);
void qp_force(const struct qp *qp, enum ibv_qp_state state);
struct ibv_qp_attr qp_query(const struct qp *qp);
void expect_state(const struct qp *qp, enum ibv_qp_state state);

#define expect_state(...) MARKED(expect_state(__VA_ARGS__))

/* Work requests and completions (work.c) */

#define MAX_PIECES 8

struct work {
	struct ibv_send_wr wr;
	struct ibv_sge sge[MAX_PIECES];
};

struct ibv_sge sge_of(struct buffer buffer);
/* All of these are signalled. */
struct work send_of(uint64_t id, struct buffer local);
struct work rdma_of(enum ibv_wr_opcode opcode, uint64_t id, struct buffer local,
		    struct buffer remote);
struct work write_of(uint64_t id, struct buffer local, struct buffer remote);
struct work read_of(uint64_t id, struct buffer local, struct buffer remote);
struct work add_of(uint64_t id, struct buffer local, struct buffer remote, uint64_t addend);
struct work swap_of(uint64_t id, struct buffer local, struct buffer remote, uint64_t compare,
		    uint64_t swap);
struct work with_flags(struct work work, unsigned int flags);
struct work with_immediate(struct work work, uint32_t value);
struct work with_pieces(struct work work, const struct buffer *pieces, int count);
struct work unsignalled(struct work work);

/* Links @works into a list for ibv_post_send(), addressed to the peer of @qp. */
struct ibv_send_wr *chain(const struct qp *qp, struct work *works, int count);
/* One call for all of @works, through the planned API. Only for a QP of this process. */
int try_post_all(const struct qp *qp, struct work *works, int count);
int try_post(const struct qp *qp, struct work work);
int try_post_recv(const struct qp *qp, uint64_t id, const struct buffer *pieces, int count);

#define post(...) OK(try_post(__VA_ARGS__))
#define post_recv(qp, id, inbox) OK(try_post_recv(qp, id, (struct buffer[]){ inbox }, 1))

/* Takes one completion from a CQ of this process, through the chosen API. */
bool try_poll(struct ibv_cq *cq, struct ibv_wc *wc);
/* Waits for one. */
struct ibv_wc next_completion(struct end *end, struct ibv_cq *cq);
/* Waits only briefly. */
bool try_completion(struct end *end, struct ibv_cq *cq, struct ibv_wc *wc);
struct ibv_wc expect_completion(const struct qp *qp, struct ibv_cq *cq, uint64_t id,
				enum ibv_wc_status status);
void expect_nothing(struct end *end, struct ibv_cq *cq);
/* Sends one small message, and checks it and both completions. */
void expect_delivery(const struct qp *from, const struct qp *to);

#define expect_send(qp, id, status) MARKED(expect_completion(qp, (qp)->send_cq, id, status))
#define expect_recv(qp, id, status) MARKED(expect_completion(qp, (qp)->recv_cq, id, status))
#define sent(qp, id) expect_send(qp, id, IBV_WC_SUCCESS)
#define received(qp, id) expect_recv(qp, id, IBV_WC_SUCCESS)
#define expect_nothing(...) MARKED(expect_nothing(__VA_ARGS__))
#define expect_delivery(...) MARKED(expect_delivery(__VA_ARGS__))

/* Posts @work, and expects it to complete with @status. */
#define perform(qp, request, status)                         \
	({                                                   \
		struct work performed = (request);           \
		post(qp, performed);                         \
		expect_send(qp, performed.wr.wr_id, status); \
	})
#define succeed(qp, work) perform(qp, work, IBV_WC_SUCCESS)

/* Multicast (multicast.c) */

bool uses_ipv4_header(void);
/* Skips the test if the device has no multicast. */
union ibv_gid group_gid(void);
uint16_t group_lid(const struct end *end);
int set_member(struct end *end, struct ibv_qp *qp, union ibv_gid gid, bool member);
/* Addresses what @sender posts to the group. */
void send_to_group(struct qp *sender, struct end *listening, union ibv_gid gid);

/* Events (events.c) */

bool readable_by(int fd, uint64_t until);
void set_nonblocking(int fd);
/* Whether @element has had an asynchronous event of @type. Takes and acknowledges it. */
bool took_event(struct end *end, enum ibv_event_type type, void *element, bool must_come);

#define expect_event(end, type, element) MUST(took_event(end, type, element, true))
#define expect_no_event(end, type, element) MUST(!took_event(end, type, element, false))

#endif
