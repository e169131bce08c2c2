import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import type { Note } from "./api";
import { api } from "./client";
import type { OrgProps } from "./Organisation";
import { Avatar, Problem, Time, submit } from "./ui";

const DELAYS = { "in 5 seconds": 5, "in an hour": 3600, "in a day": 86_400 };

export function Notes({ org, me }: OrgProps) {
  return (
    <>
      {org.role !== "viewer" && <Composer org={org.id} />}
      <Page org={org} me={me} />
    </>
  );
}

function Composer({ org }: { org: number }) {
  const post = useMutation(api.mutationOptions("notes/post"));
  return (
    <form
      className="card"
      onSubmit={submit((field, clear) => post.mutate({ org, title: field("title"), body: field("body") }, clear))}
    >
      <textarea name="body" aria-label="Note" placeholder="Write a note for your team" required maxLength={10_000} />
      <div className="row">
        <input name="title" aria-label="Title" placeholder="Title" required maxLength={100} />
        <button disabled={post.isPending}>Post</button>
      </div>
      <Problem error={post.error} />
    </form>
  );
}

/** A page of notes, and on request those after it. */
function Page({ before, ...props }: OrgProps & { before?: number }) {
  const { data, error } = useQuery(api.queryOptions("notes/list", { org: props.org.id, before }));
  const [wantsMore, setWantsMore] = useState(false);
  return (
    <>
      <Problem error={error} />
      {data?.notes.length === 0 && <p className="empty">There are no notes yet.</p>}
      {data?.notes.map((note) => <Card key={note.id} note={note} {...props} />)}
      {data?.next && wantsMore && <Page before={data.next} {...props} />}
      {data?.next && !wantsMore && (
        <button className="quiet" onClick={() => setWantsMore(true)}>
          Older notes
        </button>
      )}
    </>
  );
}

function Card({ org: { id: org, role }, me, note }: OrgProps & { note: Note }) {
  const [sent, setSent] = useState(0);
  const attach = useMutation({
    ...api.mutationOptions("files/attach", { onProgress: ({ loaded, total }) => setSent(loaded / (total || 1)) }),
    onMutate: () => setSent(0),
  });
  const remind = useMutation(api.mutationOptions("notes/remind"));
  const remove = useMutation(api.mutationOptions("notes/delete"));
  const args = { org, note: note.id };

  return (
    <article className="card">
      <div className="row">
        <Avatar name={note.author} />
        <div>
          <h2>{note.title}</h2>
          <p className="hint">
            {note.author} · <Time seconds={note.created} />
          </p>
        </div>
      </div>
      <p className="text">{note.body}</p>
      <ul className="files">
        {note.files.map(({ id, name, size }) => (
          <li key={id}>
            <a href={`/api/orgs/${org}/files/${id}`} download>
              {name} <small>{Math.ceil(size / 1000).toLocaleString()} kB</small>
            </a>
          </li>
        ))}
      </ul>
      {attach.isPending && <progress aria-label="Upload" value={sent} />}
      <Problem error={attach.error ?? remind.error ?? remove.error} />
      {role !== "viewer" && (
        <div className="row actions">
          <label className="quiet">
            Attach a file
            <input
              type="file"
              disabled={attach.isPending}
              onChange={({ target }) => {
                if (target.files?.[0]) attach.mutate({ ...args, file: target.files[0] });
                target.value = "";
              }}
            />
          </label>
          <select
            aria-label="Remind"
            value=""
            onChange={({ target }) => remind.mutate({ ...args, seconds: Number(target.value) })}
          >
            <option value="" hidden>
              {remind.isSuccess ? "Reminder set" : "Remind us"}
            </option>
            {Object.entries(DELAYS).map(([text, seconds]) => (
              <option key={text} value={seconds}>
                {text}
              </option>
            ))}
          </select>
          {(role === "owner" || note.author === me.name) && (
            <button className="quiet" onClick={() => confirm(`Delete “${note.title}”?`) && remove.mutate(args)}>
              Delete
            </button>
          )}
        </div>
      )}
    </article>
  );
}
