// The proxy puts this before the console's own scripts, so that every browser is watched alike.
{
  // Synchronously, so that it is in before the test goes on.
  const report = (trouble) => {
    const request = new XMLHttpRequest();
    request.open("POST", "trouble", false);
    request.send(String(trouble));
  };
  addEventListener("error", (event) => report(event.error ?? `could not load ${event.target.src ?? event.target.href}`), true);
  addEventListener("unhandledrejection", (event) => report(event.reason));
  addEventListener("securitypolicyviolation", (event) => report(`${event.violatedDirective}: ${event.blockedURI}`));

  // The console's clock goes five times as fast, which also puts refreshes in the way of every click.
  // While `clockStands`, no timer fires, so a test can act "at once" on a machine of any speed.
  // A toast keeps its real time, or a busy machine would miss it.
  window.setTimeout = (then, ms) => {
    const speed = new Error().stack.includes("toasts.js") ? 1 : 5;
    const timer = setInterval(() => {
      if (window.clockStands) return;
      clearInterval(timer);
      then();
    }, ms / speed);
    return timer;
  };
}
