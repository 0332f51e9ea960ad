#include "worker/reader.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Reads of a few MB fill a drive with 4 to 8 in flight; this serves two drives. */
#define N_THREADS 16

struct read_queue {
    struct read *first, *last;
};

struct thread_reader {
    struct reader reader;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct read_queue waiting, finished;
    bool stopping;
    size_t n_threads;
    pthread_t threads[N_THREADS];
};

static void push(struct read_queue *queue, struct read *read)
{
    read->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = read;
    queue->last = read;
}

static struct read *pop(struct read_queue *queue)
{
    struct read *read = queue->first;
    if (read)
        queue->first = read->next;
    return read;
}

static void perform(struct read *read)
{
    ssize_t result;
    do
        result = pread(read->fd, read->data + read->done, read->size - read->done,
                       (off_t)(read->offset + read->done));
    while (!read_account(read, result < 0 ? -errno : result));
}

static void *serve_reads(void *context)
{
    struct thread_reader *threads = context;
    pthread_mutex_lock(&threads->lock);
    while (!threads->stopping) {
        struct read *read = pop(&threads->waiting);
        if (!read) {
            pthread_cond_wait(&threads->wake, &threads->lock);
            continue;
        }
        pthread_mutex_unlock(&threads->lock);
        perform(read);
        pthread_mutex_lock(&threads->lock);
        push(&threads->finished, read);
        eventfd_write(threads->reader.ready_fd, 1);
    }
    pthread_mutex_unlock(&threads->lock);
    return NULL;
}

static void threads_submit(struct reader *reader, struct read *read)
{
    struct thread_reader *threads = (struct thread_reader *)reader;
    pthread_mutex_lock(&threads->lock);
    push(&threads->waiting, read);
    pthread_cond_signal(&threads->wake);
    pthread_mutex_unlock(&threads->lock);
}

static struct read *threads_reap(struct reader *reader)
{
    struct thread_reader *threads = (struct thread_reader *)reader;
    pthread_mutex_lock(&threads->lock);
    struct read *read = pop(&threads->finished);
    eventfd_t count;
    if (read && !threads->finished.first)
        eventfd_read(reader->ready_fd, &count);
    pthread_mutex_unlock(&threads->lock);
    return read;
}

static void threads_free(struct reader *reader)
{
    struct thread_reader *threads = (struct thread_reader *)reader;
    pthread_mutex_lock(&threads->lock);
    threads->stopping = true;
    pthread_cond_broadcast(&threads->wake);
    pthread_mutex_unlock(&threads->lock);
    for (size_t i = 0; i < threads->n_threads; i++)
        pthread_join(threads->threads[i], NULL);
    if (reader->ready_fd >= 0)
        close(reader->ready_fd);
    free(threads);
}

struct reader *thread_reader_new(struct error *err)
{
    struct thread_reader *threads = malloc(sizeof *threads);
    if (!threads) {
        error_no_memory(err, "the reader");
        return NULL;
    }
    *threads = (struct thread_reader){
        .reader = {"pread", eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), threads_submit, threads_reap,
                   threads_free},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    int code = threads->reader.ready_fd < 0 ? errno : 0;
    while (code == 0 && threads->n_threads < N_THREADS) {
        code = pthread_create(&threads->threads[threads->n_threads], NULL, serve_reads, threads);
        threads->n_threads += code == 0;
    }
    if (threads->n_threads == 0) {
        error_errno(err, code, "cannot start the threads that read");
        threads_free(&threads->reader);
        return NULL;
    }
    return &threads->reader;
}
