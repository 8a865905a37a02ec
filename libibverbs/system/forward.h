/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes a function of each row of exports.h and slots.h, and joins the files of this folder. */
#ifndef LIBIBVERBS_SYSTEM_FORWARD_H
#define LIBIBVERBS_SYSTEM_FORWARD_H

#include "libibverbs/core.h"

/* A control verb on its way through the system's library. */
struct forwarded {
	struct call call;
	struct ibv_device *device;
	struct ibv_context *context; /* NULL while it is being opened */
	int saved_errno;
	bool was_calling;
	size_t traced; /* the length of its arguments, to which the checks must add nothing */

	/* After a failure. */
	int error;		      /* positive */
	struct ibv_context *stand_in; /* see system_stand_in() */
};

/* Evaluates a call into the library that is no row of the tables. */
#define SYSTEM_CALL(call)                             \
	({                                            \
		bool was_calling = system_is_calling; \
		__typeof__(call) result_;             \
		system_is_calling = true;             \
		result_ = (call);                     \
		system_is_calling = was_calling;      \
		result_;                              \
	})

/* forward.c */

void forward_begin(struct forwarded *call, const char *verb, struct ibv_device *device,
		   struct ibv_context *context);
/* Whether the verb may go on: the library has it, and no argument has been refused. */
bool forward_may_call(struct forwarded *call, bool present);
/* Notes a failure, given the verb's result if it is a number. Returns whether to explain it. */
bool forward_failed(struct forwarded *call, long result);
void forward_end(struct forwarded *call, long result, void *pointer);

/* context.c */

/* Puts the wrappers of slots.h into a new context's table. Takes NULL, and returns @context. */
struct ibv_context *system_adopt(struct ibv_context *context);
/* Undoes that, before a close. */
void system_forget(struct ibv_context *context);
/* A context of ours with the limits and ports of @context, for the core's checks; or NULL. */
struct ibv_context *system_stand_in(struct ibv_context *context);

/* private.c */

/* Points the private names at @library, and gives it the drivers that have registered with us. */
int private_bind(void *library);
/* Copies the library's settings to where its providers read them, after it has listed devices. */
void private_copy_settings(void);
/* Where @function leads if it is one of our jumps, and else @function itself. */
void *private_target(void *function);

/* buffer.c and newer.c: each changes some entries of a table that has just been filled. */

void buffer_install(struct system_verbs *verbs);
void newer_install(struct system_verbs *verbs);
/* Whether the range lies in a buffer of @pd. A failure also sets errno. */
int system_buf_check(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length);

/* arguments.c: each adds one argument to the trace, and some may refuse it. */

void argument_signed(const char *name, long long value);
void argument_unsigned(const char *name, unsigned long long value);
void argument_pointer(const char *name, const void *pointer);
void argument_required(const char *name, const void *pointer);
void argument_device(const char *name, const struct ibv_device *device);
void argument_context(const char *name, const struct ibv_context *context);
void argument_channel(const char *name, const struct ibv_comp_channel *channel);
void argument_buf(const char *name, const struct ibv_buf *buf);
void argument_mr_init(const char *name, const struct ibv_mr_init_attr *attr);
void argument_gid(const char *name, const union ibv_gid *gid);
void argument_cq_init_ex(const char *name, const struct ibv_cq_init_attr_ex *attr);
void argument_srq_init(const char *name, const struct ibv_srq_init_attr *attr);
void argument_srq_init_ex(const char *name, const struct ibv_srq_init_attr_ex *attr);
void argument_qp_init(const char *name, const struct ibv_qp_init_attr *attr);
void argument_qp_init_ex(const char *name, const struct ibv_qp_init_attr_ex *attr);
void trace_nothing(const void *result);
void trace_qp(const struct ibv_qp *qp);
void trace_mr(const struct ibv_mr *mr);

/* explain.c: each leaves a reason if one of the core's checks finds the cause. */

void explain_wait(const struct forwarded *failure);
void explain_busy(const struct forwarded *failure, const char *kind, const char *users);
void explain_port(const struct forwarded *failure, uint32_t port);
void explain_gid(const struct forwarded *failure, const char *field, uint32_t port, uint32_t index);
void explain_gid_table(const struct forwarded *failure, size_t max_entries);
void explain_pkey(const struct forwarded *failure, uint32_t port, int index);
void explain_access(const struct forwarded *failure, unsigned int access);
void explain_mr(const struct forwarded *failure, void *addr, size_t length, uint64_t iova,
		unsigned int access);
void explain_buf_mr(const struct forwarded *failure, struct ibv_pd *pd, struct ibv_buf *buf,
		    void *addr, size_t length, unsigned int access);
void explain_mr_ex(const struct forwarded *failure, const struct ibv_mr_init_attr *attr);
void explain_rereg(const struct forwarded *failure, int flags, void *addr, size_t length,
		   unsigned int access);
void explain_cq(const struct forwarded *failure, int cqe, uint32_t comp_vector);
void explain_resize_cq(const struct forwarded *failure, const struct ibv_cq *cq, int cqe);
void explain_srq(const struct forwarded *failure, const struct ibv_srq_attr *attr);
void explain_modify_srq(const struct forwarded *failure, struct ibv_srq *srq,
			const struct ibv_srq_attr *attr, int mask);
void explain_qp(const struct forwarded *failure, const struct ibv_qp_init_attr *attr);
void explain_modify_qp(const struct forwarded *failure, struct ibv_qp *qp,
		       const struct ibv_qp_attr *attr, int mask);
void explain_detach(const struct forwarded *failure, const struct ibv_qp *qp,
		    const union ibv_gid *gid, uint16_t lid);
void explain_attach(const struct forwarded *failure, const struct ibv_qp *qp,
		    const union ibv_gid *gid);
void explain_ah(const struct forwarded *failure, const struct ibv_ah_attr *attr);

typedef uint8_t mac_address[ETHERNET_LL_SIZE];

/* The explanation of a verb for which the core has no check. */
#define NONE ((void)0)

static inline struct ibv_context *no_context(const void *device)
{
	return NULL;
}

static inline struct ibv_context *same_context(struct ibv_context *context)
{
	return context;
}

static inline struct ibv_context *flow_context(const struct ibv_flow *flow)
{
	return flow->context;
}

static inline struct ibv_device *given_device(struct ibv_device *device, const void *context)
{
	return device;
}

static inline struct ibv_device *context_device(const void *object, struct ibv_context *context)
{
	return context ? context->device : NULL;
}

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): arguments here are types and lists. */

#define CONTEXT_OF(object)                              \
	_Generic((object),                              \
		 struct ibv_device *: no_context,       \
		 struct ibv_context *: same_context,    \
		 struct ibv_flow *: flow_context,       \
		 struct ibv_buf *: system_buf_context,  \
		 default: object_context)(object)

/* NULL for a buffer of ours. */
#define DEVICE_OF(object) \
	_Generic((object), struct ibv_device *: given_device, default: context_device) \
		(object, CONTEXT_OF(object))

#define NOTE_ARGUMENT(type, name)                                        \
	_Generic((name),                                                 \
		 int: argument_signed,                                   \
		 uint8_t: argument_unsigned,                             \
		 uint16_t: argument_unsigned,                            \
		 unsigned int: argument_unsigned,                        \
		 unsigned long: argument_unsigned,                       \
		 unsigned long long: argument_unsigned,                  \
		 struct ibv_device *: argument_device,                   \
		 struct ibv_context *: argument_context,                 \
		 struct ibv_comp_channel *: argument_channel,            \
		 struct ibv_qp_attr *: argument_required,                \
		 struct ibv_ah_attr *: argument_required,                \
		 struct ibv_buf *: argument_buf,                         \
		 struct ibv_mr_init_attr *: argument_mr_init,            \
		 const union ibv_gid *: argument_gid,                    \
		 struct ibv_cq_init_attr_ex *: argument_cq_init_ex,      \
		 struct ibv_srq_init_attr *: argument_srq_init,          \
		 struct ibv_srq_init_attr_ex *: argument_srq_init_ex,    \
		 struct ibv_qp_init_attr *: argument_qp_init,            \
		 struct ibv_qp_init_attr_ex *: argument_qp_init_ex,      \
		 default: argument_pointer)(#name, name)

#define TRACE_RESULT(result) \
	_Generic((result), struct ibv_qp *: trace_qp, struct ibv_mr *: trace_mr, \
		 default: trace_nothing)(result)

/* Applies @to to each (type, name), with commas between. */
#define EACH_1(to, a) to a
#define EACH_2(to, a, ...) to a, EACH_1(to, __VA_ARGS__)
#define EACH_3(to, a, ...) to a, EACH_2(to, __VA_ARGS__)
#define EACH_4(to, a, ...) to a, EACH_3(to, __VA_ARGS__)
#define EACH_5(to, a, ...) to a, EACH_4(to, __VA_ARGS__)
#define EACH_6(to, a, ...) to a, EACH_5(to, __VA_ARGS__)
#define SEVENTH(a, b, c, d, e, f, g, ...) g
#define EACH(to, ...) \
	SEVENTH(__VA_ARGS__, EACH_6, EACH_5, EACH_4, EACH_3, EACH_2, EACH_1, )(to, __VA_ARGS__)

#define PARAMETER(type, name) type name
#define ARGUMENT(type, name) name
#define PARAMETERS(...) EACH(PARAMETER, __VA_ARGS__)
#define ARGUMENTS(...) EACH(ARGUMENT, __VA_ARGS__)
#define FIRST_OF(first, ...) ARGUMENT first
#define FIRST(...) FIRST_OF(__VA_ARGS__, )

/*
 * The conventions. The vendor's result is returned as it is, whatever its manual page says.
 * STATUS fails with anything but 0, COUNT with a negative number, and POINTER with NULL. WAIT is
 * a STATUS that can be cancelled, and so leaves nothing set for the thread's cleanup handlers.
 */
#define FINISH_NUMBER(type, call, refusal, failed, explanation)        \
	type result = may_call ? call : refusal;                       \
	if (failed && forward_failed(failure, result))                 \
		explanation;                                           \
	forward_end(failure, result, NULL);                            \
	return result
#define FINISH_STATUS(type, call, explanation) \
	FINISH_NUMBER(type, call, errno, result, explanation)
#define FINISH_WAIT(type, call, explanation)      \
	system_is_calling = failure->was_calling; \
	FINISH_STATUS(type, CANCELLABLE(call), explanation)
#define FINISH_COUNT(type, call, explanation) \
	FINISH_NUMBER(type, call, -1, result < 0, explanation)
#define FINISH_POINTER(type, call, explanation)                        \
	type result = may_call ? call : NULL;                          \
	if (result)                                                    \
		TRACE_RESULT(result);                                  \
	else if (forward_failed(failure, 0))                           \
		explanation;                                           \
	forward_end(failure, 0, result);                               \
	return result
#define FINISH_NOTHING(type, call, explanation)                        \
	if (may_call)                                                  \
		call;                                                  \
	else                                                           \
		forward_failed(failure, 0);                            \
	forward_end(failure, 0, NULL)

/*
 * Defines @wrapper, which calls @function with a trace, and after a failure evaluates @explanation.
 * That can use the parameters, and "failure". The library's calls to itself get neither.
 */
#define DEFINE_FORWARDER(wrapper, function, convention, type, verb, explanation, ...)      \
	static type wrapper(PARAMETERS(__VA_ARGS__))                                       \
	{                                                                                  \
		struct forwarded forwarded, *failure = &forwarded;                         \
		bool may_call;                                                             \
                                                                                           \
		if (system_is_calling && function)                                         \
			return (function)(ARGUMENTS(__VA_ARGS__));                         \
		forward_begin(failure, verb, DEVICE_OF(FIRST(__VA_ARGS__)),                \
			      CONTEXT_OF(FIRST(__VA_ARGS__)));                             \
		EACH(NOTE_ARGUMENT, __VA_ARGS__);                                          \
		may_call = forward_may_call(failure, function);                            \
		FINISH_##convention(type, (function)(ARGUMENTS(__VA_ARGS__)), explanation); \
	}

/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#endif
