/* SPDX-License-Identifier: BSD-2-Clause */
/* The helpers that providers' fast paths share. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "util/lock.h"
#include "util/sge.h"

#define ROUNDS 100000
#define UNTOUCHED 0xee

static void inline_data_of_every_length_is_copied_exactly(void **state)
{
	uint8_t target[600];

	assert_ptr_equal(append_bytes(target, NULL, 0), target);
	for (size_t length = 1; length < sizeof(target) - 1; length++) {
		/* No larger than it must be, so that a sanitizer sees a read beyond it. */
		uint8_t *source = malloc(length);

		for (size_t i = 0; i < length; i++)
			source[i] = (i + length) % 199;
		memset(target, UNTOUCHED, sizeof(target));
		assert_ptr_equal(append_bytes(target + 1, source, length), target + 1 + length);
		assert_memory_equal(target + 1, source, length);
		assert_int_equal(target[0], UNTOUCHED);
		assert_int_equal(target[1 + length], UNTOUCHED);
		free(source);
	}
}

static struct lock lock;
static unsigned int counter;

static void *count_up(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		lock_acquire(&lock);
		counter++;
		lock_release(&lock);
	}
	return NULL;
}

static void the_lock_excludes_other_threads(void **state)
{
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, count_up, NULL), 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(counter, ARRAY_SIZE(threads) * ROUNDS);
}

static void a_single_threaded_lock_is_never_held(void **state)
{
	struct lock unshared;

	lock_init(&unshared, true);
	lock_acquire(&unshared);
	assert_false(unshared.held);
}

static void *return_thread_pointer(void *unused)
{
	return thread_pointer();
}

static void each_thread_has_its_own_pointer(void **state)
{
	pthread_t thread;
	void *other;

	assert_int_equal(pthread_create(&thread, NULL, return_thread_pointer, NULL), 0);
	assert_int_equal(pthread_join(thread, &other), 0);
	assert_non_null(other);
	assert_non_null(thread_pointer());
	assert_ptr_not_equal(other, thread_pointer());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(inline_data_of_every_length_is_copied_exactly),
		cmocka_unit_test(the_lock_excludes_other_threads),
		cmocka_unit_test(a_single_threaded_lock_is_never_held),
		cmocka_unit_test(each_thread_has_its_own_pointer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
