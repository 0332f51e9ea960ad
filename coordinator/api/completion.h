/* One answer on its way, for any API. Its request is always OpenAI's JSON, into which the other
 * APIs translate theirs. Call these on the event loop's thread, where the listener is called too.
 */
#pragma once

#include "coordinator/api/http.h"
#include "coordinator/api/service.h"

enum completion_kind {
    COMPLETION_CHAT,  /* `messages` */
    COMPLETION_TEXT,  /* `prompt`: one string, or one list of ids */
    COMPLETION_COUNT, /* `messages`, only counted: gives DONE with n_prompt, or FAILED */
};

enum completion_event_kind {
    COMPLETION_ACCEPTED, /* it is valid and queued, so a stream may begin; n_prompt is known */
    COMPLETION_PROGRESS, /* n_cached is known, and n_known positions of the prompt are */
    COMPLETION_REASONING,
    COMPLETION_CONTENT,
    COMPLETION_CALL,      /* a tool call begins: `text` is its name, and `call_id` is set */
    COMPLETION_ARGUMENTS, /* more of the latest call's arguments, which add up to a JSON object */
    COMPLETION_LOGPROBS,  /* `text` is one element of OpenAI's logprobs.content, as JSON */
    COMPLETION_DONE,      /* the last event; after FINISHED_STOP_TEXT, `text` is the stop string */
    COMPLETION_FAILED,    /* the last event, and maybe the first */
};

enum completion_finish {
    FINISHED_END, /* of the model's turn */
    FINISHED_STOP_TEXT,
    FINISHED_LENGTH, /* arguments may then be cut short */
    FINISHED_CALLS,
};

/* Valid during the call. */
struct completion_event {
    enum completion_event_kind kind;
    const char *text; /* valid UTF-8 */
    size_t size;
    const char *call_id;
    size_t n_prompt, n_cached, n_known, n_output,
        n_reasoning; /* tokens, as far as they are known */
    enum completion_finish finish;
    const struct api_error *error;
};

typedef void completion_listener(void *context, const struct completion_event *event);

struct completion;

/* Takes over `request`, also on failure. The listener is never called before this returns, and
 * after its last event the completion is gone. With `continue_final_message`, the answer goes on
 * from the text of the last message, which is the assistant's. */
struct completion *completion_start(struct service *service, enum completion_kind kind,
                                    struct json *request, completion_listener *listener,
                                    void *context, struct api_error *error);

/* A request may ask for several answers. completion_start makes the one that is all zeros. */
struct completion_choice {
    size_t prompt; /* its place, where `prompt` is a list of prompts */
    size_t sample; /* is added to the seed */
};

/* Another answer to the request of `first`, for the same listener. */
struct completion *completion_start_beside(const struct completion *first,
                                           struct completion_choice choice, void *context,
                                           struct api_error *error);
size_t completion_count_prompts(const struct json *request);
const struct json *completion_prompt(const struct json *request, size_t index);

/* The listener is not called again, and the completion is gone. A listener may call this. */
void completion_cancel(struct completion *completion);
/* 24 random letters and digits, for an id. */
void completion_random_id(char id[25]);
