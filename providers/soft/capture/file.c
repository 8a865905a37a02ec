// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <sys/resource.h>

#include "providers/soft/abi/capture_file.h"
#include "providers/soft/capture/file.h"
#include "providers/soft/format/icrc.h"
#include "util/descriptor.h"
#include "util/quiet_write.h"

struct capture {
	int fd;
	bool ended;
	pthread_mutex_t lock; /* lanes share the file's offset; taken only under a lane's lock */
	char name[];
};

/*
 * Cuts off the @written bytes that begin with @first, and with them whatever others have appended,
 * which no reader could find. Returns why the write was short.
 */
static COLD int take_back(int fd, const struct iovec *first, size_t written)
{
	size_t known = min(written, first->iov_len);
	off_t start = lseek(fd, 0, SEEK_CUR) - (off_t)written;
	char there[sizeof(struct pcap_header)];
	struct rlimit limit;

	capture_lock(fd, F_OFD_SETLKW, CAPTURE_EDIT, F_WRLCK);
	/* Another process may have cut the file further back, and it may have grown again. */
	if (pread(fd, there, known, start) == (ssize_t)known &&
	    !memcmp(there, first->iov_base, known) && ftruncate(fd, start))
		anyverbs_log(ANYVERBS_LOG_WARN, "the capture ends with part of a packet: %m");
	capture_lock(fd, F_OFD_SETLK, CAPTURE_EDIT, F_UNLCK);
	return !getrlimit(RLIMIT_FSIZE, &limit) && start + written >= limit.rlim_cur ? EFBIG
										     : ENOSPC;
}

static void append(struct capture *capture, const struct iovec *parts, int count)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;
	int fd = fd_checked(capture->fd), error;
	ssize_t written = anyverbs_write_quietly(fd, parts, count);
	size_t size = 0;

	for (int i = 0; i < count; i++)
		size += parts[i].iov_len;
	if (written == (ssize_t)size)
		return;
	error = written < 0 ? errno : take_back(fd, parts, written);
	capture->ended = true;
	if (!atomic_flag_test_and_set(&said))
		anyverbs_log_unasked("the capture %s lacks this process's packets from here on: %s",
				     capture->name,
				     fd < 0 ? "the program has closed its descriptor"
					    : strerror(error));
}

void capture_append(struct capture *capture, struct iovec headers, struct iovec rest)
{
	uint32_t length = headers.iov_len + rest.iov_len;
	struct pcap_record record = { .length = length, .original_length = length };
	const struct iovec parts[] = { { &record, sizeof(record) }, headers, rest };
	int saved = errno, cancel_state;
	struct timespec now;

	pthread_mutex_lock(&capture->lock);
	if (!capture->ended) {
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
		clock_gettime(CLOCK_REALTIME, &now);
		record.seconds = now.tv_sec;
		record.nanoseconds = now.tv_nsec;
		append(capture, parts, ARRAY_SIZE(parts));
		pthread_setcancelstate(cancel_state, NULL);
	}
	pthread_mutex_unlock(&capture->lock);
	errno = saved;
}

/* Gives an empty file its header. Returns 0 or a negative errno. */
static int begin_file(struct capture *capture)
{
	const struct iovec header = { (void *)&capture_header, sizeof(capture_header) };
	int error;

	capture_lock(capture->fd, F_OFD_SETLKW, CAPTURE_IN_USE, F_RDLCK);
	capture_lock(capture->fd, F_OFD_SETLKW, CAPTURE_EDIT, F_WRLCK);
	error = capture_file_check(capture->fd, 1);
	if (!error && !lseek(capture->fd, 0, SEEK_END))
		append(capture, &header, 1);
	capture_lock(capture->fd, F_OFD_SETLK, CAPTURE_EDIT, F_UNLCK);
	return error;
}

int capture_open(struct hca *hca)
{
	const char *name = secure_getenv(CAPTURE_VARIABLE);
	struct capture *capture;
	int error;

	if (!name || !*name)
		return 0;
	if (!ICRC_AVAILABLE)
		return anyverbs_fail(EOPNOTSUPP,
				     CAPTURE_VARIABLE " is set, but " ICRC_UNAVAILABLE_REASON);
	capture = hca->capture = calloc(1, sizeof(*capture) + strlen(name) + 1);
	if (!capture)
		return anyverbs_fail(ENOMEM, "no memory for the capture");
	memcpy(capture->name, name, strlen(name) + 1);
	pthread_mutex_init(&capture->lock, NULL);
	/* Work that a peer does straight in our memory would not be seen. */
	hca->allow_direct = false;
	capture->fd = capture_file_open(name);
	if (capture->fd >= 0)
		capture->fd = fd_own(capture->fd);
	error = capture->fd < 0 ? capture->fd : begin_file(capture);
	return error ? anyverbs_fail(-error, CAPTURE_VARIABLE ": cannot capture to %s: %s", name,
				     capture_file_problem(error))
		     : 0;
}

void capture_close(struct hca *hca)
{
	if (!hca->capture)
		return;
	fd_close(hca->capture->fd);
	free(hca->capture);
	hca->capture = NULL;
}
