/* SPDX-License-Identifier: BSD-2-Clause */
/* anyverbs run --check --report: the findings as JSON. See docs/check-reports.md. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "providers/soft/abi/check_record.h"
#include "tools/json.h"

#include "run.h"

#define FORMAT_KEY "anyverbs_check_report"
#define FORMAT_VERSION 1

static _Noreturn void refuse(const char *file, const char *problem)
{
	errx(EXIT_OWN_FAILURE, "cannot write the report to '%s': %s", plain_text(file).text,
	     problem);
}

/* Also one that has been indented since. */
static bool is_report(const char *file)
{
	int fd = open(file, O_RDONLY | O_CLOEXEC);
	char start[64] = "";
	bool is = fd >= 0 && read(fd, start, sizeof(start) - 1) > 0 && start[0] == '{' &&
		  strstr(start, "\"" FORMAT_KEY "\"");

	if (fd >= 0)
		close(fd);
	return is;
}

static bool is_file_of(int fd, const struct stat *status)
{
	struct stat other;

	return !fstat(fd, &other) && other.st_dev == status->st_dev &&
	       other.st_ino == status->st_ino;
}

/* Now, so that no long run ends in a refusal, and no killed one with the last run's report. */
int report_open(const char *file, bool will_run)
{
	struct stat status;
	int fd;

	if (!json_is_built_in())
		refuse(file, "this build lacks json-c; install libjson-c-dev (Debian) or "
			     "json-c-devel (Fedora), and build again");
	/* Such as /dev/stdout, which may be a log that is to be kept. */
	for (fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (!stat(file, &status) && is_file_of(fd, &status))
			return fd;
	fd = open(file, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
	if (fd < 0 || fstat(fd, &status))
		refuse(file, strerror(errno));
	if (!S_ISREG(status.st_mode) || !status.st_size)
		return fd;
	if (!is_report(file))
		refuse(file, "it holds something else, which would be lost");
	if (will_run && ftruncate(fd, 0))
		refuse(file, strerror(errno));
	return fd;
}

/* As a string, since many readers keep only 53 bits of a number. */
static PRINTF(2, 3) void json_wide(const char *key, const char *format, ...)
{
	va_list arguments;
	char text[24];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	json_string(key, text);
}

static void write_stack(const struct recorded_stack *stack)
{
	json_open_object(NULL);
	json_text("what", stack->what);
	json_open_list("frames");
	for (uint32_t i = 0; i < stack->frames.count; i++) {
		const struct frame *frame = &stack->frames.frame[i];

		json_open_object(NULL);
		if (frame->function[0])
			json_text("function", frame->function);
		if (frame->file[0]) {
			json_text("file", frame->file);
			json_number("line", frame->line);
		}
		json_text("object", frame->object);
		json_wide("offset", "0x%" PRIx64, frame->offset);
		json_close();
	}
	json_close();
	json_close();
}

static void write_finding(const struct finding_copy *finding)
{
	const struct finding_facts *facts = &finding->facts;

	json_open_object(NULL);
	json_string("rule", finding->rule);
	json_number("count", finding->count);
	json_text("message", facts->message);
	json_string("on_a_card", finding->harm);
	json_text("program", facts->program);
	json_number("pid", facts->pid);
	if (facts->qp_num)
		json_number("qp_num", facts->qp_num);
	if (facts->has_wr_id)
		json_wide("wr_id", "0x%" PRIx64, facts->wr_id);
	if (facts->length) {
		json_wide("address", "0x%" PRIx64, facts->address);
		json_number("length", facts->length);
	}
	json_open_list("stacks");
	for (int i = 0; i < FINDING_STACKS && finding->stacks.stack[i].what[0]; i++)
		write_stack(&finding->stacks.stack[i]);
	json_close();
	json_close();
}

static void write_findings(const char *key, const struct check_record *record, bool suppressed)
{
	static struct finding_copy finding;

	json_open_list(key);
	for (uint32_t at = 0; check_record_next(record, &at, &finding);)
		if (finding.suppressed == suppressed)
			write_finding(&finding);
	json_close();
}

bool report_write(const struct check *check, char **command, int wait_status)
{
	if (dup2(check->report_fd, STDOUT_FILENO) < 0) {
		warn("cannot write the report");
		return false;
	}
	json_enable();
	json_open_object(NULL);
	json_number(FORMAT_KEY, FORMAT_VERSION);
	json_open_list("command");
	for (; *command; command++)
		json_text(NULL, *command);
	json_close();
	if (WIFEXITED(wait_status))
		json_number("exit_status", WEXITSTATUS(wait_status));
	else
		json_number("signal", WTERMSIG(wait_status));
	json_wide("seed", "%" PRIu64, check->seed);
	json_number("contexts", check->record->contexts);
	write_findings("findings", check->record, false);
	write_findings("suppressed", check->record, true);
	json_number("unlisted", check->record->unlisted);
	json_close();
	if (!fflush(stdout) && !ferror(stdout))
		return true;
	warn("cannot write the report");
	clearerr(stdout);
	return false;
}
