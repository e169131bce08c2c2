// The small pieces that several screens use.

import type { SubmitEvent } from "react";

export function Brand() {
  return (
    <div className="row brand">
      <img src="/icon.svg" alt="" /> Workspace
    </div>
  );
}

export function Avatar({ name, online }: { name: string; online?: boolean }) {
  const hue = name.split("").reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 360, 0);
  const label = online ? { role: "img", "aria-label": `${name} is online` } : { "aria-hidden": true };
  return (
    <span className="avatar" style={{ background: `oklch(0.52 0.12 ${hue})` }} {...label}>
      {name[0]}
    </span>
  );
}

export function Problem({ error }: { error: { message: string } | null | undefined }) {
  return error && <p role="alert">{error.message}</p>;
}

export function Time({ seconds }: { seconds: number }) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
  return <time dateTime={date.toISOString()}>{text}</time>;
}

/** A form's `onSubmit`. `send` gets the fields, and options for `mutate` that clear the form if the call succeeds. */
export function submit(send: (field: (name: string) => string, clear: { onSuccess: () => void }) => void) {
  return (event: SubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const [form, fields] = [event.currentTarget, new FormData(event.currentTarget)];
    send((name) => fields.get(name) as string, { onSuccess: () => form.reset() });
  };
}
