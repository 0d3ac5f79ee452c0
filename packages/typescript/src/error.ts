/** Why a client could not be made, or a charge could not be changed. A check throws a `Refusal` instead. */
export class ValetkeyError extends Error {
  override readonly name = "ValetkeyError";

  /**
   * @param kind `config`: a setting is missing or wrong. `unavailable`: valetkey gave no answer, and the request can be
   * repeated. `rejected`: valetkey refused the request, and would refuse it again.
   */
  constructor(
    readonly kind: "config" | "unavailable" | "rejected",
    message: string,
  ) {
    super(message);
  }
}
