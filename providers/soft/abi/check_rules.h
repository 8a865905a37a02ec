/* SPDX-License-Identifier: BSD-2-Clause */
/* The checker's rules. Suppression files and reports have their names, so those never change. */
#ifndef SOFT_ABI_CHECK_RULES_H
#define SOFT_ABI_CHECK_RULES_H

/* RULE(constant, name, what completes "On a card, ") */
#define CHECK_RULES(RULE)                                                                       \
	RULE(BUFFER_CHANGED, "buffer-changed",                                                  \
	     "the buffer may be read at any time until the request completes, so the peer can " \
	     "get the new bytes")                                                               \
	RULE(DEREGISTERED, "deregistered-in-use",                                               \
	     "the request fails with a protection error if it has not yet used its key")        \
	RULE(MISSING_FENCE, "missing-fence",                                                    \
	     "a request without IBV_SEND_FENCE may start before an earlier read has its data")  \
	RULE(STALE_MAPPING, "stale-mapping",                                                    \
	     "a region keeps the pages that were pinned, whatever is at their address now")     \
	RULE(TOO_MANY_READS, "too-many-reads",                                                  \
	     "the responder refuses a read past its max_dest_rd_atomic, and both QPs fail")     \
	RULE(INLINE, "inline-not-granted",                                                      \
	     "a QP may have no more inline data than it asked for, and the post fails")         \
	RULE(UNDEFINED_FIELD, "undefined-field",                                                \
	     "the field may hold anything, or the call may go through a NULL pointer")          \
	RULE(ENDLESS_SLEEP, "endless-sleep",                                                    \
	     "only a completion that comes after ibv_req_notify_cq raises an event")            \
	RULE(MEMLOCK, "memlock-exceeded", "the registration fails with ENOMEM")                 \
	RULE(DESTROY_IGNORED, "destroy-ignored",                                                \
	     "the object stays, with the memory that it pins, until its context is closed")     \
	RULE(CQ_OVERRUN, "cq-overrun",                                                          \
	     "a CQ may hold no more than the cqe that was asked for, and then fails with its QPs")

#define RULE_CONSTANT(constant, name, harm) RULE_##constant,
enum check_rule {
	CHECK_RULES(RULE_CONSTANT) RULE_COUNT
};

#define RULE_TEXT(constant, name, harm) { name, harm },
static const struct {
	const char *name, *harm;
} check_rules[RULE_COUNT] = { CHECK_RULES(RULE_TEXT) };

#endif
