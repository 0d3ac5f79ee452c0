/** For a fault that no error handler of the app will see. */
export function logFault(what: string, cause: unknown): void {
  console.error(`valetkey: ${what}:`, cause);
}
