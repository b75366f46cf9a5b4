import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Creates a bandit, decides and rewards. The default client offers `Upgrade: h2c`. */
public class Round {
    static final HttpClient CLIENT = HttpClient.newHttpClient();

    static String call(String method, String url, String json) throws Exception {
        var body = HttpRequest.BodyPublishers.ofString(json.replace('\'', '"'));
        var request = HttpRequest.newBuilder(URI.create(url)).method(method, body).build();
        var response = CLIENT.send(request, HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() != 200) throw new IllegalStateException(response.body());
        return response.body();
    }

    public static void main(String[] arguments) throws Exception {
        String url = arguments[0], name = arguments[1];
        call("PUT", url + "/bandits/" + name, "{'arms': ['sale', 'new']}");
        String decision = call("POST", url + "/decide", "{'bandit': '" + name + "', 'context': {'country': 'FR'}}");
        String id = decision.replaceAll(".*\"decision_id\":\"([^\"]+)\".*", "$1");
        System.out.println(call("POST", url + "/reward", "{'decision_id': '" + id + "', 'reward': 1}"));
    }
}
