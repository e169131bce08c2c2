import { useEffect } from "react";
import type { Change, Entry } from "./api";
import { refresh, useSubscription } from "./client";
import { Problem, Time } from "./ui";

export function Activity({ org }: { org: number }) {
  const { data, error, restart } = useSubscription(
    "activity/follow",
    { org },
    { initial: [] as Entry[], reduce: (entries, entry) => [entry, ...entries].slice(0, 20) },
  );
  // Every change to the organisation comes through its feed, and so does the loss of the session or the membership.
  useEffect(refresh, [data, error]);
  useEffect(() => {
    // The page was away for longer than the feed is kept.
    if (error?.reason === "cannot_resume") restart();
  }, [error, restart]);

  return (
    <section className="card" aria-label="Activity">
      <h2>Activity</h2>
      <Problem error={error} />
      {data.length === 0 && <p className="hint">Nothing has happened yet.</p>}
      <ul className="feed">
        {data.map(({ at, by, change }) => (
          <li key={at} className={change.type === "reminded" ? "tinted" : undefined}>
            <b>{by}</b> {describe(change)} <Time seconds={at} />
          </li>
        ))}
      </ul>
    </section>
  );
}

function describe(change: Change): string {
  switch (change.type) {
    case "posted":
      return `posted “${change.title}”`;
    case "deleted":
      return `deleted “${change.title}”`;
    case "attached":
      return `attached ${change.file} to “${change.title}”`;
    case "reminded":
      return `reminds you of “${change.title}”`;
    case "role_set":
      return `made ${change.name} ${change.role === "viewer" ? "a" : "an"} ${change.role}`;
    case "removed":
      return `removed ${change.name}`;
  }
}
