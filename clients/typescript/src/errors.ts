/** A call failed. Branch on `code`; `message` is for people. `status` is HTTP's, if there was an answer. */
export class ServiceError extends Error {
  override name = "ServiceError";

  constructor(
    readonly code: string,
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }
}

/** No answer came in time, or only a 5xx. The call may still have taken effect. */
export class Unreachable extends ServiceError {
  override name = "Unreachable";
}
