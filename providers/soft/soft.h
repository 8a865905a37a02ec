/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The objects of soft0. An open context is a node: it has a number that is unique on the host, a
 * service thread, and one lock. Unless a comment says otherwise, everything here is used under it.
 */
#ifndef SOFT_SOFT_H
#define SOFT_SOFT_H

#include <linux/futex.h>
#include <sys/uio.h>

#include "providers/soft/biased_lock.h"
#include "providers/soft/directory.h"
#include "providers/soft/packet.h"
#include "util/list.h"
#include "util/wc_cq.h"

#define MAX_SGES 32
#define MAX_INLINE 1024
#define MAX_DEPTH 32768
#define MAX_CQES (1 << 22)
#define MAX_MESSAGE (1U << 30)
#define MAX_READS 128
#define MAX_GIDS 64
#define MAX_GROUPS 128
#define MAX_GROUP_QPS 256
#define MAX_DEVICE_MEMORY (256 << 20)

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* A program that has polled this often since the service thread last looked needs no help. */
#define BUSY_POLLS 200

struct node;
struct peer;
struct qp;

/* Objects whose number ibv_query_device() limits. */
enum quota {
	QUOTA_PD,
	QUOTA_KEY,
	QUOTA_CQ,
	QUOTA_QP,
	QUOTA_SRQ,
	QUOTA_AH,
	QUOTAS
};

struct timer {
	struct list node;
	uint64_t deadline;
	void (*expire)(struct node *node, struct timer *timer);
};

/* A descriptor that the service thread waits on. @ready may be called when it is not. */
struct watch {
	int fd; /* -1 while there is none */
	void (*ready)(struct node *node, struct watch *watch);
};

/* A part of a node with descriptors of its own. */
struct extension {
	struct list member;
	/* At close, and in a forked child with node->inherited set. It is off the list by then. */
	void (*close)(struct node *node, struct extension *extension);
};

struct gid {
	union ibv_gid value; /* zero in an empty slot */
	uint32_t ifindex;
};

struct port {
	struct gid gids[MAX_GIDS];
	struct watch changes;
	uint32_t ifindex; /* the interface whose state the port follows, or 0 */
	bool down;
};

struct key_pool {
	struct key_owner *owners; /* one for each slot in use so far */
	uint32_t used;
	uint32_t capacity;
	uint32_t oldest_free;
	uint32_t newest_free;
	uint32_t free_count;
	uint32_t serial;
};

struct service {
	pthread_t thread;
	int epoll_fd;
	struct watch alarm;
	struct watch **watches; /* by descriptor */
	int watch_capacity;
	struct list timers;
	uint64_t next_timer;	  /* no timer is due before this */
	_Atomic uint64_t wake_at; /* the thread looks again by then; NEVER while it is idle */
	_Atomic uint64_t linger_until;
	struct robust_list_head robust_head;
	struct robust_list robust_entry;
	bool running;
	bool stopping;
};

/* Of the two ways to fill a ring, in cycles for each KiB; 0 until it has been tried. */
struct copy_costs {
	uint64_t cached;
	uint64_t bypassing;
	uint32_t copies;
};

/* Buffers that lie in a file, so that copy_carefully() can read or write it and pin no pages. */
struct spool {
	uint8_t inbox[65536];
	uint8_t staging[65536];
};

struct node {
	struct anyverbs_context base;
	struct biased_lock lock;
	struct directory *directory;
	struct qp **qps; /* by index */
	struct list busy_peers;
	_Atomic uint32_t polls; /* counts the program's calls that made progress */
	uint32_t idle_polls;
	uint32_t armed_cqs;
	bool uses_events; /* a CQ has been armed */
	bool inherited;	  /* this is a forked child's copy, cut off from everything */
	bool allow_direct;
	bool self_copy_denied;
	bool wire_busy;		 /* polls must look at the network too */
	struct capture *capture; /* NULL unless there is a file */

	pid_t pid;
	int cancel_state; /* of the thread between node_enter() and node_leave() */
	uint32_t number;
	uint32_t next_qp_index;
	uint32_t last_pd;
	uint32_t counts[QUOTAS];
	uint64_t device_memory;
	uint64_t random[32];
	unsigned int random_left;
	int directory_fd;
	int bounce_fd;	     /* see copy_carefully() */
	struct spool *spool; /* the wire's, or NULL */
	int spool_fd;
	struct list all_qps;
	struct list files;  /* behind shareable regions */
	struct list groups; /* multicast */
	struct list member; /* of the process's nodes */
	struct copy_costs copy_costs;
	struct key_pool keys;
	struct port port;
	struct service service;
	struct list extensions;
	struct local *local;
	struct wire *wire;  /* NULL until another host is addressed */
	struct qp *manager; /* plays QP 1 */
	bool has_had_datagram_qp;
	bool net_forbidden;
	bool offload_forbidden;
	struct control *control;
	struct faults *faults; /* NULL unless one is set */
};

struct pd {
	struct anyverbs_pd base;
	uint32_t number;
};

struct cq_entry {
	struct ibv_wc wc;
	/* Queue slots come free only when the program polls: *freed then grows by slots. */
	uint32_t *freed;
	uint32_t slots;
};

enum arming {
	UNARMED,
	ARMED_SOLICITED,
	ARMED
};

struct cq {
	struct wc_cq base;
	struct node *node;
	struct cq_entry *entries;
	uint64_t *timestamps; /* beside entries, if the program asked for them */
	uint32_t mask;
	uint32_t head; /* the next to be polled */
	uint32_t tail;
	uint32_t depth;
	enum arming arming;
	bool overrun;
	bool ignore_overrun;
	struct timer failure;
	/* What extended polling shows, under base.lock. */
	struct ibv_wc current;
	uint64_t current_timestamp;
};

struct recv_wqe {
	uint64_t wr_id;
	uint32_t num_sge;
	struct ibv_sge sges[];
};

/* Of a QP or an SRQ. Counters run freely. */
struct recv_queue {
	char *wqes;
	uint32_t stride;
	uint32_t mask;
	uint32_t depth;
	uint32_t max_sge;
	uint32_t freed;
	uint32_t head;
	uint32_t tail;
	uint32_t pd;
	uint32_t limit;	     /* of an SRQ, while that is armed */
	struct ibv_srq *srq; /* NULL for a QP's own */
};

struct srq {
	struct anyverbs_srq base;
	struct recv_queue queue;
};

/* Where a QP or a datagram sends to. */
struct path {
	union ibv_gid gid;
	uint32_t flow_label;
	uint8_t sgid_index;
	uint8_t hop_limit;
	uint8_t traffic_class;
};

struct ah {
	struct ibv_ah ibv;
	struct path path;
	const struct link_ops *link;
};

struct send_wqe {
	uint64_t wr_id;
	uint8_t opcode;
	uint8_t flags; /* enum ibv_send_flags */
	uint8_t num_sge;
	uint8_t status; /* an error that was found before it was its turn to complete */
	uint32_t length;
	uint32_t immediate; /* as in struct packet */
	uint32_t psn;
	union {
		struct {
			uint64_t address;
			uint32_t rkey;
			uint32_t srq_num;
			uint64_t operands[2];
		} remote;
		struct {
			struct path path;
			uint32_t qp_num;
			uint32_t qkey;
			const struct link_ops *link;
		} datagram;
		struct {
			uint64_t address;
			uint64_t length;
			uint32_t window; /* a key of its slot */
			uint32_t rkey;
			uint32_t lkey;
			uint32_t access;
		} bind;
	};
	struct ibv_sge sges[]; /* or inline data */
};

/* Counters run freely: freed <= reported <= done <= next <= tail. */
struct send_queue {
	char *wqes;
	uint32_t stride;
	uint32_t mask;
	uint32_t depth;
	uint32_t max_sge;
	uint32_t max_inline;
	uint32_t freed;	   /* the program has polled their completions */
	uint32_t reported; /* a completion covers them */
	uint32_t done;
	uint32_t next;	 /* the request to transmit, */
	uint32_t offset; /* and how many of its bytes have gone */
	uint32_t tail;
	uint32_t started; /* in IBV_QPS_SQD, where transmission stops */
	uint32_t psn;	  /* of the next packet */
};

/*
 * How a QP reaches its peer. A link takes requests from sq.next on, calls send_complete() for
 * each in order, and gives what arrives to respond().
 */
struct link_ops {
	/* At RTR, for a connected QP. Returns 0 or a negative errno. */
	int (*connect)(struct qp *qp);
	/*
	 * Sends what it can of @wqe. True when all has gone and send_advance() or send_fail() has
	 * been called; else the link calls send_run() once it can take more.
	 */
	bool (*transmit)(struct qp *qp, struct send_wqe *wqe);
	/* Answers to what has been sent so far are no longer wanted. */
	void (*forget)(struct qp *qp);
	void (*disconnect)(struct qp *qp);
};

/* The message that a responder is in the middle of. */
struct arrival {
	struct recv_wqe *wqe; /* a copy of the receive that it took */
	uint32_t offset;
	uint8_t opcode;
	bool active;
	bool has_wqe;
};

struct qp_counters {
	uint64_t sent_messages;
	uint64_t sent_bytes;
	uint64_t received_messages;
	uint64_t received_bytes;
	uint64_t rnr_waits;
	uint64_t retries;
};

/* Requests between ibv_wr_start() and ibv_wr_complete(), under their own lock. */
struct batch {
	struct lock lock;
	char *wqes;
	uint32_t count;
	uint32_t capacity;
	int error;
};

struct qp {
	struct anyverbs_qp base;
	struct node *node;
	struct send_queue sq;
	struct cq *send_cq;
	struct cq *recv_cq;
	struct recv_queue *rq; /* own_rq, an SRQ's, or NULL */
	struct gate *gate;
	const struct link_ops *link;
	uint32_t pd;
	uint32_t number;
	uint32_t dest_qp_num;
	uint32_t opcodes; /* a bit for each that it can post */
	uint8_t type;
	uint8_t state;
	uint8_t mtu;
	uint8_t forced_flags; /* IBV_SEND_SIGNALED, with sq_sig_all */
	bool paused;	      /* until its timer expires */
	bool established;     /* its responder has taken a packet */
	bool draining;
	bool announce_drain;
	bool block_own_multicast;
	uint8_t rnr_tries; /* both count failures since the last success */
	uint8_t tries;
	uint8_t unreported; /* a status that the next send is owed */
	struct qp_counters counters;
	struct recv_queue own_rq;
	struct arrival arrival;

	/* The local link's. */
	struct peer *peer;
	/*
	 * The headings of the last whole send each way, while nothing has changed since that would
	 * make another need the general path's checks. Else 0.
	 */
	uint64_t express_out;
	uint64_t express_in;
	struct list blocked; /* waits for room in a ring */
	uint32_t last_cell;  /* follows the last cell that it filled */
	bool direct_failed;  /* the last attempt did */
	uint8_t peer_gone;   /* an enum verdict, once its peer's node is no more */

	struct flow *flow; /* the wire's */

	uint32_t access;
	uint32_t qkey;
	uint8_t timeout;
	uint8_t retry_count;
	uint8_t rnr_retry;
	uint8_t min_rnr_timer;
	uint8_t max_reads;
	uint8_t max_dest_reads;
	uint32_t windows;     /* of type 2, bound through it */
	uint32_t last_answer; /* why it is waiting to try again */
	struct path path;
	struct timer timer;
	struct list member;
	struct batch batch;
	struct ibv_qp *handle; /* for events and reasons; an XRC proxy may have none */
	struct xrcd *xrcd;
};

/* Pieces of the program's memory, with their keys checked. */
struct span {
	struct iovec pieces[MAX_SGES + 1]; /* one spare, to split off the last byte */
	int count;
	bool fragile; /* may be unmapped, so only the kernel may touch it */
};

static inline struct node *to_node(struct ibv_context *context)
{
	return (struct node *)context;
}

static inline uint32_t pd_number(struct ibv_pd *pd)
{
	return ((struct pd *)anyverbs_real_pd(pd))->number;
}

static inline uint32_t node_of(uint32_t qp_num)
{
	return qp_num >> QP_INDEX_BITS & (MAX_NODES - 1);
}

static inline uint32_t index_of(uint32_t qp_num)
{
	return qp_num & (MAX_QPS - 1);
}

static inline bool is_reliable(const struct qp *qp)
{
	return qp->type != IBV_QPT_UC && qp->type != IBV_QPT_UD;
}

static inline struct send_wqe *send_wqe_at(const struct send_queue *sq, uint32_t index)
{
	return (struct send_wqe *)(sq->wqes + (size_t)(index & sq->mask) * sq->stride);
}

static inline struct recv_wqe *recv_wqe_at(const struct recv_queue *rq, uint32_t index)
{
	return (struct recv_wqe *)(rq->wqes + (size_t)(index & rq->mask) * rq->stride);
}

/* A request's top bit asks for the QP's own. */
static inline uint32_t datagram_qkey(const struct qp *qp, const struct send_wqe *wqe)
{
	return wqe->datagram.qkey >> 31 ? qp->qkey : wqe->datagram.qkey;
}

#define OPCODE_BIT(name) (1U << IBV_WR_##name)
#define SEND_OPCODES (OPCODE_BIT(SEND) | OPCODE_BIT(SEND_WITH_IMM) | OPCODE_BIT(SEND_WITH_INV))
#define WRITE_OPCODES (OPCODE_BIT(RDMA_WRITE) | OPCODE_BIT(RDMA_WRITE_WITH_IMM))
#define ATOMIC_OPCODES (OPCODE_BIT(ATOMIC_CMP_AND_SWP) | OPCODE_BIT(ATOMIC_FETCH_AND_ADD))
/* These bring bytes back. */
#define FETCH_OPCODES (OPCODE_BIT(RDMA_READ) | ATOMIC_OPCODES)
/* These send nothing. */
#define LOCAL_OPCODES (OPCODE_BIT(LOCAL_INV) | OPCODE_BIT(BIND_MW))

#define UD_OPCODES (OPCODE_BIT(SEND) | OPCODE_BIT(SEND_WITH_IMM))
#define UC_OPCODES (UD_OPCODES | WRITE_OPCODES | LOCAL_OPCODES)
#define RC_OPCODES \
	(UC_OPCODES | SEND_OPCODES | FETCH_OPCODES | OPCODE_BIT(FLUSH) | OPCODE_BIT(ATOMIC_WRITE))

static inline bool opcode_in(unsigned int opcode, uint32_t set)
{
	return opcode < 32 && set >> opcode & 1;
}

/* node.c. The first four take no lock. */
int node_open(struct ibv_context *context);
void node_close(struct ibv_context *context);
/* For a control verb: locks the node, and first takes in what has arrived. */
struct seat *node_enter(struct node *node);
void node_leave(struct node *node, struct seat *seat);
uint64_t node_random(struct node *node);
#define INHERITED_REASON                                                                       \
	"this context of soft0 was opened before fork() and is the parent's; open the device " \
	"again in the child"
/* 0, or a negative errno with a reason. */
int node_check_owner(const struct node *node);
int quota_take(struct node *node, enum quota quota);
uint32_t quota_limit(enum quota quota);
void raise_event(struct node *node, struct ibv_async_event event);
/* For the data path. Raw calls would hide a descriptor's life from ThreadSanitizer. */
int open_uncancelled(const char *path, int flags);
void close_uncancelled(int fd);
/* A sealed memfd, or -1. */
int shared_file(const char *name, size_t size);
/* The same, mapped and kept from children. Returns NULL with errno set. */
void *shared_create(const char *name, size_t size, int *fd);
/* Maps such a file of a peer's. Returns NULL if it is anything else, or could shrink. */
void *shared_map(int fd, size_t size, int protection);
/* Returns -errno, with a reason that says what could not be done. */
int fail_system(const char *what);

/* service.c */
uint64_t clock_now(void);
int service_init(struct node *node);
int service_start(struct node *node);
void service_stop(struct node *node); /* without the lock */
void service_release(struct node *node);
/* Makes sure that the thread is not asleep for good. */
void service_rouse(struct node *node);
/* More is about to come: the thread looks for it for that long before it sleeps. */
void service_linger(struct node *node, uint64_t delay);
/* Does the thread's work in its place: a program that spins at a higher priority keeps it out. */
void service_help(struct node *node);
/* Takes over @fd, also on failure. Returns 0 or a negative errno. */
int watch_start(struct node *node, struct watch *watch, int fd,
		void (*ready)(struct node *, struct watch *));
/* Hands the descriptor back. */
int watch_detach(struct node *node, struct watch *watch);
void watch_close(struct node *node, struct watch *watch);
void timer_init(struct timer *timer, void (*expire)(struct node *, struct timer *));
void timer_start(struct node *node, struct timer *timer, uint64_t delay);
void timer_stop(struct timer *timer);
void timers_run(struct node *node);

/* For waits of under a microsecond, where a factor of three does no harm. */
static ALWAYS_INLINE uint64_t cycles_now(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#else
	return 2 * clock_now();
#endif
}

/* port.c */
int port_open(struct node *node);
int port_query(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
int port_query_gid(struct ibv_context *context, uint8_t port, uint32_t index,
		   struct ibv_gid_entry *entry);
/* Fills @path and chooses its link. Returns 0 or a negative errno. */
int port_route(struct node *node, const struct ibv_ah_attr *attr, struct path *path,
	       const struct link_ops **link);
bool gid_is_multicast(const union ibv_gid *gid);
/* The 40 bytes that a receiver finds in front of a datagram of @length. */
void grh_build(void *grh, const union ibv_gid *source, const struct path *path, uint32_t length);

/* span.c */
/* Whether the pieces of one system call become visible in order. Elsewhere it takes two calls. */
#if defined(__x86_64__) || defined(__i386__)
#define PIECES_LAND_IN_ORDER true
#else
#define PIECES_LAND_IN_ORDER false
#endif
/*
 * Finds @length bytes at @offset of a list. Returns NULL, or the entry whose key is unfit. The
 * list must be long enough.
 */
const struct ibv_sge *span_resolve(struct span *span, struct node *node, uint32_t pd,
				   uint32_t access, const struct ibv_sge *list, uint32_t offset,
				   uint32_t length);
/* These three return false if memory was not there. */
bool span_gather(struct node *node, const struct span *span, void *target);
bool span_scatter(struct node *node, const struct span *span, const void *source);
/* The last byte lands last. */
bool copy_carefully(struct node *node, void *target, const void *source, size_t length);
/* Makes the last byte a piece of its own, which the kernel then copies last. */
void span_split_last_byte(struct span *span);

/* copy.c: memcpy() out of, and into, memory that another processor has been using. */
void copy_inward(void *target, const void *source, size_t length);
void copy_outward(struct node *node, void *target, const void *source, size_t length);

/* keys.c */
int mr_register(struct ibv_mr *mr);
int mr_register_fd(struct ibv_mr *mr, int fd, uint64_t offset);
int mr_register_dm(struct ibv_mr *mr, struct ibv_dm *dm, uint64_t offset);
int mr_reregister(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted);
int mr_deregister(struct ibv_mr *mr);
int mr_advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	      struct ibv_sge *list, uint32_t count);
int mw_allocate(struct ibv_mw *mw);
int mw_deallocate(struct ibv_mw *mw);
/* Both return NULL, or what is wrong. */
const char *mw_bind(struct qp *qp, const struct send_wqe *wqe);
const char *mw_invalidate(struct qp *qp, uint32_t rkey);
void mw_unbind_from(struct qp *qp);
/* Says why key_find() finds nothing. @field is "lkey" or "rkey". */
struct anyverbs_text key_explain(const struct node *node, const char *field, uint32_t value,
				 uint32_t pd, uint32_t access, uint64_t address, uint64_t length);

/* backing.c */
struct backing {
	struct list member;
	int fd; /* O_PATH */
	uint32_t users;
	uint64_t device;
	uint64_t inode;
};

/* Memory that we allocate, in a file of its own. */
struct block {
	void *address;
	size_t size;
	int fd;
};

struct dm {
	struct anyverbs_dm base;
	struct block block;
};

struct buf {
	struct ibv_buf base;
	struct block block;
};

/* What is mapped at a range: see range_inspect(). */
struct mapping_info {
	int fd; /* O_PATH, if one shared file is behind all of the range; else -1 */
	uint64_t offset;
};

/* Without the lock. 0 if the range can be registered, else a negative errno. Only with @share does
 * it look for a file. */
int range_inspect(const void *address, size_t length, bool write, bool share,
		  struct mapping_info *info);
/* Takes over @fd. NULL means that peers do without. */
struct backing *backing_get(struct node *node, int fd);
void backing_put(struct node *node, struct backing *backing);
int dm_allocate(struct ibv_dm *dm, const struct ibv_alloc_dm_attr *attr);
int dm_free(struct ibv_dm *dm);
int dm_write(struct ibv_dm *dm, uint64_t offset, const void *source, size_t length);
int dm_read(struct ibv_dm *dm, uint64_t offset, void *target, size_t length);
int dm_export(struct ibv_dm *dm);
int buf_allocate(struct ibv_buf *buf);
int buf_free(struct ibv_buf *buf);
int buf_export(struct ibv_buf *buf);

/* cq.c */
int cq_create(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr);
int cq_resize(struct ibv_cq *cq, int depth);
int cq_destroy(struct ibv_cq *cq);
int cq_poll(struct ibv_cq *cq, int wanted, struct ibv_wc *wc);
int cq_arm(struct ibv_cq *cq, int solicited_only);
/* Removes the completions that @qp_num has from the queue of @freed; with 0, everyone's. */
void cq_purge(struct cq *cq, const uint32_t *freed, uint32_t qp_num);
struct cq_entry *cq_overrun(struct cq *cq);
void cq_announce(struct cq *cq, bool solicited);

/* The entry to fill before cq_commit(). */
static ALWAYS_INLINE struct cq_entry *cq_reserve(struct cq *cq)
{
	if (unlikely(cq->tail - cq->head >= cq->depth))
		return cq_overrun(cq);
	return &cq->entries[cq->tail & cq->mask];
}

static ALWAYS_INLINE void cq_commit(struct cq *cq, bool solicited)
{
	if (unlikely(cq->arming || cq->timestamps || cq->overrun))
		cq_announce(cq, solicited);
	else
		cq->tail++;
}

/* qp.c */
int qp_create(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr);
int qp_modify(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
int qp_query(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
int qp_destroy(struct ibv_qp *qp);
/* Moves it to the error state, and flushes both queues. */
void qp_fail(struct qp *qp);
void qp_raise(struct qp *qp, enum ibv_event_type type);
void qp_update_gate(struct qp *qp);
/* Checks a connected QP's address. Returns 0 or a negative errno. */
int qp_route(const struct qp *qp, const struct ibv_qp_attr *attr, struct path *path,
	     const struct link_ops **link);

/* post.c and builder.c */
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int post_bind(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
void builder_install(struct qp *qp);

/* requester.c */
/* Transmits what it can. */
void send_run(struct qp *qp);
/* The oldest request ends with @status, for which the caller has left a reason. */
void send_fail_oldest(struct qp *qp, enum ibv_wc_status status);
/* The same for the request at sq.next, once those before it have completed. */
void send_fail(struct qp *qp, enum ibv_wc_status status);
/* The oldest request got an answer other than VERDICT_DONE, or none. */
void send_refused(struct qp *qp, uint32_t answer);
void send_flush(struct qp *qp);
void send_check_drained(struct qp *qp);
void send_timer_expired(struct node *node, struct timer *timer);
/* Finds part of a request's own memory, or leaves the reason for IBV_WC_LOC_PROT_ERR. */
bool send_resolve(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		  struct span *span);
/* Copy part of it out or in, with the same kind of failure. */
bool send_gather(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		 void *target);
bool send_scatter(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		  const void *source);

/* recv.c */
int recv_queue_init(struct recv_queue *queue, uint32_t depth, uint32_t max_sge, uint32_t pd);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
void recv_flush(struct qp *qp);
int srq_create(struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr);
int srq_modify(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
int srq_query(struct ibv_srq *srq, struct ibv_srq_attr *attr);
int srq_destroy(struct ibv_srq *srq);
void srq_check_limit(struct node *node, struct recv_queue *queue);

/* responder.c */
/*
 * Carries out @packet, which the link knows to come from QP @source, on a QP that it has matched.
 * @payload holds packet->length bytes, or takes what is fetched. One-sided work on memory that the
 * program has unmapped fails, at the price of a system call. Returns an answer.
 */
uint32_t respond(struct qp *qp, const struct packet *packet, uint32_t source, void *payload);
/* Returns the value that was there. @word is aligned. */
uint64_t atomic_apply(unsigned int opcode, void *word, uint64_t first, uint64_t second);
/* The right that @opcode needs of both key and QP, or 0. */
uint32_t remote_right(unsigned int opcode);

#endif
