/* SPDX-License-Identifier: BSD-2-Clause */
/* Functions that run at either end, whichever process that end lives in. */
#ifndef CONFORMANCE_REMOTE_H
#define CONFORMANCE_REMOTE_H

#include <stddef.h>

struct end;

/*
 * REMOTE(int, set_size, struct ibv_cq *, cq, int, size) { ... } defines
 * int set_size(struct end *end, struct ibv_cq *cq, int size), whose body runs in the process that
 * holds @end. Arguments, the result and errno travel by value, so a pointer is of use only at the
 * end that it came from. It takes one to five arguments, and may be preceded by "static".
 */
#define REMOTE(type, name, ...)                                                   \
	type name(struct end *end EACH(AS_PARAMETER, __VA_ARGS__));               \
	static type name##_body(struct end *end EACH(AS_PARAMETER, __VA_ARGS__)); \
	struct name##_call {                                                      \
		EACH(AS_MEMBER, __VA_ARGS__) type result;                         \
	};                                                                        \
	static void name##_serve(struct end *end, void *data)                     \
	{                                                                         \
		struct name##_call *call = data;                                  \
		call->result = name##_body(end EACH(AS_ARGUMENT, __VA_ARGS__));   \
	}                                                                         \
	type name(struct end *end EACH(AS_PARAMETER, __VA_ARGS__))                \
	{                                                                         \
		struct name##_call call = { EACH(AS_INITIALISER, __VA_ARGS__) };  \
		run_at(end, name##_serve, &call, sizeof(call));                   \
		return call.result;                                               \
	}                                                                         \
	static type name##_body(struct end *end EACH(AS_PARAMETER, __VA_ARGS__))

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarations. */
#define AS_PARAMETER(type, name) , type name
#define AS_MEMBER(type, name) type name;
#define AS_ARGUMENT(type, name) , call->name
#define AS_INITIALISER(type, name) .name = name,
/* NOLINTEND(bugprone-macro-parentheses) */

#define EACH_1(as, type, name) as(type, name)
#define EACH_2(as, type, name, ...) as(type, name) EACH_1(as, __VA_ARGS__)
#define EACH_3(as, type, name, ...) as(type, name) EACH_2(as, __VA_ARGS__)
#define EACH_4(as, type, name, ...) as(type, name) EACH_3(as, __VA_ARGS__)
#define EACH_5(as, type, name, ...) as(type, name) EACH_4(as, __VA_ARGS__)
#define ELEVENTH(a, b, c, d, e, f, g, h, i, j, k, ...) k
#define EACH(as, ...) \
	ELEVENTH(__VA_ARGS__, EACH_5, , EACH_4, , EACH_3, , EACH_2, , EACH_1, )(as, __VA_ARGS__)

void run_at(struct end *end, void (*serve)(struct end *, void *), void *call, size_t size);

/* An agent is a process that holds one end. Between calls it sleeps in read(). */
void agent_start(struct end *end, int threads);
void agent_finish(struct end *end);
void agent_kill(struct end *end);
_Noreturn void agent_serve(int in, int out);

/* Threads that call at the same time each set an agent_thread of their own, from 1 up. */
#define MAX_AGENT_THREADS 33
extern _Thread_local int agent_thread;
void agent_start_threads(struct end *end);
void agent_join_threads(struct end *end);

#endif
