import { useMutation, useQuery } from "@tanstack/react-query";
import { api, refresh } from "./client";
import { Problem, Time, submit } from "./ui";

export function Keys() {
  const keys = useQuery(api.queryOptions("keys/list"));
  const create = useMutation({ ...api.mutationOptions("keys/create"), onSuccess: refresh });
  const revoke = useMutation({ ...api.mutationOptions("keys/revoke"), onSuccess: () => (create.reset(), refresh()) });

  return (
    <section className="card narrow">
      <h1>API keys</h1>
      <p className="hint">A program with one of your keys acts as you, in all of your organisations.</p>
      <form className="row" onSubmit={submit((field, clear) => create.mutate({ label: field("label") }, clear))}>
        <input name="label" aria-label="Label" placeholder="What is it for?" required maxLength={40} />
        <button disabled={create.isPending}>Create key</button>
      </form>
      {create.data && (
        <div className="tinted">
          <p>Copy your key now. It cannot be shown again.</p>
          <code>
            curl {location.origin}/api/orgs -H "Authorization: Bearer <b>{create.data}</b>"
          </code>
        </div>
      )}
      <Problem error={create.error ?? revoke.error ?? keys.error} />
      <ul>
        {keys.data?.map(({ id, label, created }) => (
          <li key={id} className="row">
            <b>{label}</b>
            <Time seconds={created} />
            <button className="quiet" onClick={() => revoke.mutate({ id })}>
              Revoke
            </button>
          </li>
        ))}
      </ul>
    </section>
  );
}
