import { useQuery } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import type { Token } from "./api";
import { api, useSubscription } from "./client";
import { Problem, submit } from "./ui";

export function Ask({ org }: { org: number }) {
  const [question, setQuestion] = useState("");
  const answer = useSubscription(
    "answers/ask",
    { org, question },
    { enabled: question !== "", initial: [] as Token[], reduce: (tokens, token) => [...tokens, token] },
  );
  const isOpen = answer.status === "pending" || answer.status === "active";
  const { data: usage, refetch } = useQuery(api.queryOptions("answers/usage", { org }));
  useEffect(() => void refetch(), [isOpen, refetch]);
  const askOrStop = submit((field) => {
    setQuestion(isOpen ? "" : field("question"));
    answer.restart();
  });

  return (
    <section className="card" aria-label="Ask">
      <form className="row" onSubmit={askOrStop}>
        <input name="question" aria-label="Question" placeholder="Ask your notes a question" required maxLength={200} />
        <button>{isOpen ? "Stop" : "Ask"}</button>
      </form>
      {answer.data.length > 0 && (
        <blockquote className="tinted" aria-live="polite" aria-busy={isOpen}>
          {answer.data.map(({ source, word }, index) => (
            <span key={index}>
              {source && <cite>{source}</cite>}
              {word}{" "}
            </span>
          ))}
        </blockquote>
      )}
      {answer.status === "ended" && answer.data.length === 0 && <p>No note says anything about that.</p>}
      <Problem error={answer.error} />
      {usage && (
        <label className="row hint">
          <progress max={Number(usage.limit)} value={Number(usage.remaining)} />
          {`${usage.remaining} of ${usage.limit} tokens left today`}
        </label>
      )}
    </section>
  );
}
