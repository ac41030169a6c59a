/**
 * Something to tell the person. Any other error is a bug, and is left uncaught.
 * `status` is the API's, or 0 if no answer came. `field` names the control that it is about.
 */
export class Problem extends Error {
  constructor(message, { status, field } = {}) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
    this.status = status;
    this.field = field;
  }

  /** Whether asking again would get the same answer. */
  get isLasting() {
    return this.status !== 0 && this.status !== 429 && (!(this.status >= 500) || this.status === 501);
  }
}

/** Return `error` if it is a Problem, and throw it if it is a bug. */
export function expected(error) {
  if (error instanceof Problem) return error;
  throw error;
}

/** Call `read`, and say which field any problem is about. */
export function about(field, read) {
  try {
    return read();
  } catch (error) {
    throw new Problem(expected(error).message, { field });
  }
}
