import { QueryClientProvider, useMutation, useQuery } from "@tanstack/react-query";
import { StrictMode, useSyncExternalStore } from "react";
import { createRoot } from "react-dom/client";
import type { Me } from "./api";
import { api, cache, refresh, useConnectionState, useEvent } from "./client";
import { Keys } from "./Keys";
import { NewOrg, Organisation } from "./Organisation";
import { SignIn } from "./SignIn";
import { Avatar, Brand, Problem } from "./ui";

function App() {
  const me = useQuery(api.queryOptions("account/me"));
  const { status } = useConnectionState();
  return (
    <>
      {status === "reconnecting" && <output className="offline">Offline. Reconnecting…</output>}
      {me.data ? <Workspace me={me.data} /> : me.data === null ? <SignIn /> : <Problem error={me.error} />}
    </>
  );
}

function Workspace({ me }: { me: Me }) {
  const orgs = useQuery(api.queryOptions("orgs/list"));
  const signOut = useMutation({
    ...api.mutationOptions("account/sign_out", { cookie: true }),
    onSuccess: () => location.assign("/"),
  });
  useEvent("orgs/changed", refresh);

  const page = useSyncExternalStore(onHashChange, () => location.hash.slice(1)) || String(orgs.data?.[0]?.id ?? "new");
  const org = orgs.data?.find(({ id }) => String(id) === page);
  const link = (to: string, text: string) => (
    <a key={to} href={`#${to}`} aria-current={page === to && "page"}>
      {text}
    </a>
  );

  function content() {
    if (page === "keys") return <Keys />;
    if (!orgs.data) return <Problem error={orgs.error} />;
    if (org) return <Organisation key={org.id} org={org} me={me} />;
    return page === "new" ? <NewOrg me={me} /> : <p className="empty">You are not a member of this organisation.</p>;
  }

  return (
    <div className="shell">
      <header>
        <Brand />
        <nav aria-label="Organisations">
          {orgs.data?.map(({ id, name }) => link(String(id), name))}
          {link("new", "+ New organisation")}
        </nav>
        <nav aria-label="Tools">
          {link("keys", "API keys")}
          <a href="/docs">API docs</a>
          {me.is_operator && <a href="/api/console">Rate limits</a>}
        </nav>
        <div className="row me">
          <Avatar name={me.name} />
          <b>{me.name}</b>
          <button className="quiet" onClick={() => signOut.mutate()}>
            Sign out
          </button>
        </div>
      </header>
      <main>
        <Problem error={signOut.error} />
        {content()}
      </main>
    </div>
  );
}

function onHashChange(listener: () => void) {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <QueryClientProvider client={cache}>
      <App />
    </QueryClientProvider>
  </StrictMode>,
);
