import { useMutation, useQuery } from "@tanstack/react-query";
import type { Role } from "./api";
import { api, usePresence } from "./client";
import type { OrgProps } from "./Organisation";
import { Avatar, Problem, submit } from "./ui";

const ROLES: Role[] = ["viewer", "editor", "owner"];

export function Members({ org: { id: org, role: myRole }, me }: OrgProps) {
  const members = useQuery(api.queryOptions("members/list", { org }));
  const online = usePresence("members/online", { org });
  const set = useMutation({ ...api.mutationOptions("members/set"), onMutate: (): void => remove.reset() });
  const remove = useMutation({ ...api.mutationOptions("members/remove"), onMutate: (): void => set.reset() });
  const isOwner = myRole === "owner";
  const add = submit((field, clear) => {
    const name = field("name").trim().toLowerCase();
    set.mutate({ org, name, role: members.data?.find((member) => member.name === name)?.role ?? "editor" }, clear);
  });

  return (
    <section className="card" aria-label="Members">
      <h2>Members</h2>
      <ul>
        {members.data?.map(({ name, role }) => (
          <li key={name} className="row">
            <Avatar name={name} online={online.members.some(({ user }) => user === name)} />
            <b>{name}</b>
            <select
              aria-label={`Role of ${name}`}
              value={role}
              disabled={!isOwner}
              onChange={({ target }) => set.mutate({ org, name, role: target.value as Role })}
            >
              {ROLES.map((option) => (
                <option key={option}>{option}</option>
              ))}
            </select>
            <button
              className="quiet icon"
              aria-label={`Remove ${name}`}
              disabled={!isOwner && name !== me.name}
              onClick={() => confirm(`Remove ${name} from this organisation?`) && remove.mutate({ org, name })}
            >
              ×
            </button>
          </li>
        ))}
      </ul>
      {isOwner && (
        <form className="row" onSubmit={add}>
          <input name="name" aria-label="New member" placeholder="Add by name" required autoCapitalize="none" />
          <button>Add</button>
        </form>
      )}
      <Problem error={set.error ?? remove.error ?? members.error ?? online.error} />
    </section>
  );
}
