import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api, cache } from "./client";
import { Brand, Problem, submit } from "./ui";

export function SignIn() {
  const [isNew, setNew] = useState(false);
  // The session is in a cookie, so no script ever sees its token. The cache may hold an earlier user's data.
  const signIn = useMutation({
    ...api.mutationOptions("account/sign_in", { cookie: true }),
    onSuccess: () => cache.resetQueries(),
  });
  const signUp = useMutation({
    ...api.mutationOptions("account/sign_up"),
    onSuccess: (_, user) => signIn.mutate(user),
  });
  const action = isNew ? signUp : signIn;
  const send = submit((field) => action.mutate({ name: field("name"), password: field("password") }));

  return (
    <main className="door">
      <Brand />
      <form className="card" onSubmit={send}>
        <h1>{isNew ? "Create your account" : "Welcome back"}</h1>
        <label>
          Name {isNew && <small>2 to 20 letters, digits or hyphens</small>}
          <input name="name" required pattern=" *[A-Za-z0-9\-]{2,20} *" autoComplete="username" autoCapitalize="none" />
        </label>
        <label>
          Password {isNew && <small>at least 10 characters</small>}
          <input
            name="password"
            type="password"
            required
            minLength={isNew ? 10 : 1}
            autoComplete={isNew ? "new-password" : "current-password"}
          />
        </label>
        {action.error?.reason === "name_taken" ? (
          // The reason has narrowed the error's type, so `details` has this variant's fields.
          <p role="alert">Someone is already called {action.error.details.name}. If that is you, sign in.</p>
        ) : (
          <Problem error={action.error ?? (signUp.isSuccess ? signIn.error : null)} />
        )}
        <button disabled={signUp.isPending || signIn.isPending}>{isNew ? "Sign up" : "Sign in"}</button>
      </form>
      <button className="quiet" onClick={() => setNew(!isNew)}>
        {isNew ? "I have an account" : "Create an account"}
      </button>
    </main>
  );
}
