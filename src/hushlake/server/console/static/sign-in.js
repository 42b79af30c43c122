import { ApiError, get, token } from "./api.js";
import { h } from "./dom.js";
import { action, field, input, problem } from "./widgets.js";

export const brand = () => h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "hushlake");

export function signIn(enter, reason) {
  // It has no name, so no submission of the form could carry it.
  const secret = input({ type: "password", required: true });
  const errors = h("div", reason && problem(reason));
  const onsubmit = action(errors, async () => {
    const given = secret.value.trim();
    if (!/^[!-~]+$/.test(given)) throw new ApiError("That is not a token. Paste it whole, and nothing else.");
    token.keep(given);
    try {
      enter(await get("v1/me"));
    } catch (error) {
      token.forget();
      throw error.status === 401 ? new ApiError("That token is not valid. It may have been revoked.") : error;
    }
  });
  return h(
    "main.sign-in",
    h(
      "form.card",
      { onsubmit },
      brand(),
      h("div", h("h1", "Sign in"), h("p.muted", "Your token's role decides what you can see.")),
      field("Token", secret, "The project's owner makes one with `hushlake token issue NAME --role ROLE`."),
      errors,
      h("button.button.primary", "Sign in"),
    ),
  );
}
