import { useMutation } from "@tanstack/react-query";
import { Activity } from "./Activity";
import type { Me, Org } from "./api";
import { Ask } from "./Ask";
import { api, cache } from "./client";
import { Members } from "./Members";
import { Notes } from "./Notes";
import { Problem, submit } from "./ui";

export interface OrgProps {
  org: Org;
  me: Me;
}

export function Organisation({ org, me }: OrgProps) {
  return (
    <>
      <h1>{org.name}</h1>
      <div className="columns">
        <div>
          <Ask org={org.id} />
          <Notes org={org} me={me} />
        </div>
        <aside>
          <Members org={org} me={me} />
          <Activity org={org.id} />
        </aside>
      </div>
    </>
  );
}

export function NewOrg({ me }: { me: Me }) {
  const create = useMutation({
    ...api.mutationOptions("orgs/create"),
    async onSuccess(id) {
      await cache.invalidateQueries({ queryKey: api.queryKey("orgs/list") });
      location.hash = String(id);
    },
  });

  return (
    <section className="card narrow">
      <h1>Start an organisation</h1>
      <p className="hint">
        To join one instead, give its owner your name, <b>{me.name}</b>.
      </p>
      <form className="row" onSubmit={submit((field) => create.mutate({ name: field("name") }))}>
        <input name="name" aria-label="Organisation" placeholder="Its name" required maxLength={40} />
        <button disabled={create.isPending}>Create</button>
      </form>
      <Problem error={create.error} />
    </section>
  );
}
